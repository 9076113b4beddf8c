package codec

import (
	"reflect"
	"strings"
)

// IsNil reports whether v is nil or a nil pointer.
func IsNil(v any) bool {
	value := reflect.ValueOf(v)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

// hasProcessLocalState reports whether the unexported fields of package pkgPath are
// valid only in their own process and at their original address.
func hasProcessLocalState(pkgPath string) bool {
	switch pkgPath {
	case "container/list", "context", "os", "reflect", "strings", "sync", "sync/atomic", "time", "unique", "weak":
		return true
	}
	return strings.HasPrefix(pkgPath, "internal/")
}

func isLock(t reflect.Type) bool {
	return t.PkgPath() == "sync" && (t.Name() == "Mutex" || t.Name() == "RWMutex" || t.Name() == "Once")
}

// isPadding reports whether a field holds no data.
func isPadding(f reflect.StructField) bool {
	return f.Name == "_" || !f.IsExported() && f.Type.Size() == 0
}

func isTaggedToSkip(f reflect.StructField) bool { return f.Tag.Get("levee") == "-" }

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// typeName returns a name such as "shop.Order", without type arguments.
func typeName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.String(), "[")
	return name
}
