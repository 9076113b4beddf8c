package integration

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/levee-cache/levee/internal/testenv"
)

const modulePath = "github.com/levee-cache/levee"

// serviceTemplate is the program into which the README's example is inserted.
const serviceTemplate = `package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

type User struct{ ID int64 }
type Repo struct{}

func (Repo) UserByID(_ context.Context, id int64) (User, error) { return User{id}, nil }
func (Repo) SaveUser(context.Context, int64, User) error        { return nil }
func (Repo) DeleteUser(context.Context, int64) error            { return nil }

func main() {
	server, _ := miniredis.Run()
	ctx, repo, rdb := context.Background(), Repo{}, redis.NewClient(&redis.Options{Addr: server.Addr()})
%s
	fmt.Println(user, err, users.Stats().Loads)
}
`

func extractGoCode(t *testing.T, readme string) (code string) {
	text, err := os.ReadFile(filepath.Join("..", readme))
	require.NoError(t, err)
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		code += regexp.MustCompile("//.*").ReplaceAllString(block[1], "")
	}
	return code
}

func TestBothREADMEsShowTheSameCode(t *testing.T) {
	assert.Equal(t, extractGoCode(t, "README.md"), extractGoCode(t, "README.zh-CN.md"))
}

// A shell runs commands in dir, with env added to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) run(name string, args ...string) string {
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, append(os.Environ(), s.env...), &stderr
	out, err := cmd.Output()
	require.NoError(s.t, err, "%s %v: %s", name, args, &stderr)
	return strings.TrimSpace(string(out))
}

// newCheckoutShell returns a shell in the checkout, with its workspace disabled.
func newCheckoutShell(t *testing.T) shell {
	dir, err := filepath.Abs("..")
	require.NoError(t, err)
	return shell{t, dir, []string{"GOWORK=off"}}
}

// listPublicModules returns the directories of the modules that users can require,
// besides the root.
func listPublicModules(t *testing.T) (dirs []string) {
	files, err := fs.Glob(os.DirFS(".."), "contrib/*/go.mod")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		dirs = append(dirs, path.Dir(file))
	}
	return dirs
}

// newUserEnv returns the environment of a user with an empty module cache. The
// dependencies come from the local module cache, through proxy.
func newUserEnv(t *testing.T) (env []string, proxy string) {
	checkout := newCheckoutShell(t)
	for _, dir := range append(listPublicModules(t), ".") {
		checkout.run("go", "-C", dir, "mod", "download")
	}
	proxy = "file://" + checkout.run("go", "env", "GOMODCACHE") + "/cache/download," + checkout.run("go", "env", "GOPROXY")
	return []string{"GOWORK=off", "GOSUMDB=off", "GOFLAGS=-modcacherw -trimpath", "GOMODCACHE=" + t.TempDir(), "GOPROXY=" + proxy}, proxy
}

// newService returns a shell in a new module that has one file.
func newService(t *testing.T, env []string, code string) shell {
	service := shell{t, t.TempDir(), env}
	require.NoError(t, os.WriteFile(filepath.Join(service.dir, "main.go"), []byte(code), 0o600))
	service.run("go", "mod", "init", "service")
	return service
}

func runREADME(t *testing.T, env []string, version string) {
	service := newService(t, env, fmt.Sprintf(serviceTemplate, extractGoCode(t, "README.md")))
	service.run("go", "get", modulePath+"@"+version)
	assert.Equal(t, "{42} <nil> 1", service.run("go", "run", "-mod=mod", "."))
}

// cloneCheckout returns a shell in a clone with no tags, whose branch main has the
// checkout's history plus a commit of its working tree.
func cloneCheckout(t *testing.T) shell {
	checkout := newCheckoutShell(t)
	err := exec.Command("git", "-C", checkout.dir, "rev-parse", "HEAD").Run()
	if err != nil {
		t.Skipf("this test requires a git clone: %v", err)
	}
	if checkout.run("git", "rev-parse", "--is-shallow-repository") == "true" {
		t.Skip("this test requires the full history: run git fetch --unshallow")
	}
	clone := shell{t, t.TempDir(), nil}
	clone.run("git", "init", "--initial-branch=main")
	clone.run("git", "fetch", "--no-tags", checkout.dir, "HEAD")
	clone.run("git", "reset", "FETCH_HEAD")
	clone.run("git", "--work-tree", checkout.dir, "add", "--all")
	clone.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false",
		"commit", "--allow-empty", "--no-verify", "-m", "Snapshot")
	clone.run("git", "reset", "--hard")
	return clone
}

// This test is not parallel, so that the next one reuses the compiled dependencies.
func TestInstallFromAModuleZip(t *testing.T) {
	testenv.SkipUnlessLong(t)
	const version = "v0.0.1"
	dir, proxyDir := newCheckoutShell(t).dir, t.TempDir()
	basePath := filepath.Join(proxyDir, modulePath, "@v", version)
	require.NoError(t, os.MkdirAll(filepath.Dir(basePath), 0o700))
	archive, err := os.Create(basePath + ".zip")
	require.NoError(t, err)
	require.NoError(t, zip.CreateFromDir(archive, module.Version{Path: modulePath, Version: version}, dir))
	require.NoError(t, archive.Close())
	goMod, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(basePath+".mod", goMod, 0o600))
	require.NoError(t, os.WriteFile(basePath+".info", fmt.Appendf(nil, `{"Version":%q}`, version), 0o600))

	env, proxy := newUserEnv(t)
	runREADME(t, append(env, "GOPROXY=file://"+proxyDir+","+proxy), version)
}

// The contrib modules require the first commit, which has no packages, so that go get
// upgrades to the latest levee. The subtests run sequentially, since they share a module cache.
func TestInstallFromAGitURL(t *testing.T) {
	testenv.SkipUnlessLong(t)
	t.Parallel()
	clone := cloneCheckout(t)
	head := clone.run("git", "rev-parse", "--short=12", "HEAD")
	env, _ := newUserEnv(t)
	env = append(env, "GOPRIVATE="+modulePath,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+clone.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)

	t.Run("README", func(t *testing.T) { runREADME(t, env, "main") })
	for _, dir := range listPublicModules(t) {
		t.Run(dir, func(t *testing.T) {
			name := path.Join(modulePath, dir)
			service := newService(t, env, fmt.Sprintf("package main\nimport _ %q\nfunc main() {}\n", name))
			service.run("go", "get", name+"@main")
			service.run("go", "run", ".")
			assert.Contains(t, service.run("go", "list", "-m", modulePath), head, "the module must require the latest levee commit")
		})
	}
	commands := newCheckoutShell(t).run("go", "list", "-f", `{{if eq .Name "main"}}{{.ImportPath}}{{end}}`, "./...")
	for command := range strings.FieldsSeq(commands) {
		dir := strings.TrimPrefix(command, modulePath+"/")
		if !strings.HasPrefix(dir, "cmd/") {
			continue
		}
		t.Run(dir, func(t *testing.T) {
			bin := t.TempDir()
			user := shell{t, bin, append(slices.Clip(env), "GOBIN="+bin)}
			user.run("go", "install", command+"@main")
			user.run(filepath.Join(bin, path.Base(dir)), "--help")
		})
	}
}

// If this fails, run "go mod tidy" in the module that it names, or "go doc" and
// "go list -m all" at the root, and commit what they change.
func TestGoToolsLeaveTheCheckoutClean(t *testing.T) {
	t.Parallel()
	clone := cloneCheckout(t)
	clone.env = []string{"GOWORK="}
	clone.run("go", "doc")
	clone.run("go", "doc", "guard.Null")
	clone.run("go", "list", "-m", "all")
	clone.run("go", "list", "-deps", "-test", "work") // loads what go vet and go test do
	modules := clone.run("go", "list", "-m", "-f", "{{.Dir}}")

	clone.env = []string{"GOWORK=off"}
	for dir := range strings.SplitSeq(modules, "\n") {
		clone.run("go", "-C", dir, "list", "-deps", "-test", "./...")
	}
	assert.Empty(t, clone.run("git", "status", "--porcelain"), clone.run("git", "diff"))
}
