// Package lua builds Redis scripts from embedded files. It substitutes Go constants, and
// wraps each script in a loop so that one command can run many calls.
package lua

import (
	"embed"
	"fmt"
	"maps"
	"regexp"
	"strings"
)

// A Dir is a package's embedded "lua" directory, and the constants that its files take
// from Go. Constants are integers, bools or strings, and have upper-case names.
type Dir struct {
	Files     embed.FS
	Constants map[string]any
}

// With returns a copy of d with additional constants.
func (d Dir) With(constants map[string]any) Dir {
	merged := maps.Clone(d.Constants)
	maps.Copy(merged, constants)
	return Dir{d.Files, merged}
}

var constantPattern = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)

// Source returns lua/<name>.lua with each constant replaced by its value. Redis would
// have to allocate Lua variables on every command.
func (d Dir) Source(name string) string {
	source, err := d.Files.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // name is a compile-time constant
	}
	return constantPattern.ReplaceAllStringFunc(string(source), func(word string) string {
		if value, isConstant := d.Constants[word]; isConstant {
			return formatLiteral(value)
		}
		return word
	})
}

// Script calls [NewScript] with the source of a file.
func (d Dir) Script(name string, libraries ...string) *Script {
	return NewScript(d.Source(name), libraries...)
}

// PerCacheScript calls [NewPerCacheScript] with the source of a file.
func (d Dir) PerCacheScript(name string, libraries ...string) *Script {
	return NewPerCacheScript(d.Source(name), libraries...)
}

func formatLiteral(value any) string {
	text, isString := value.(string)
	if !isString {
		return fmt.Sprint(value)
	}
	var escaped strings.Builder
	for _, b := range []byte(text) {
		fmt.Fprintf(&escaped, `\%03d`, b)
	}
	return "'" + escaped.String() + "'"
}
