package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// writeDoc rewrites the marked sections of the page at path, and writes its chart to
// the .svg file of the same name.
func writeDoc(path, runDescription string, results []result) error {
	page, err := renderDoc(path, runDescription, results)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(path, []byte(page), 0o644),
		os.WriteFile(strings.TrimSuffix(path, ".md")+".svg", []byte(renderChart(results)), 0o644))
}

// renderDoc returns the page at path with new text between each pair of markers.
func renderDoc(path, runDescription string, results []result) (string, error) {
	var targets, others []result
	var service string
	for _, r := range results {
		if r.id == serviceCaseID {
			service = buildDetailTable(r, statements, staleReads).formatMarkdown()
		}
		if len(r.targets) > 0 {
			targets = append(targets, r)
		} else {
			others = append(others, r)
		}
	}
	untargeted := buildSummaryTable(others)
	for n, line := range untargeted {
		untargeted[n] = line[:len(line)-1]
	}

	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	page := string(data)
	for _, section := range []struct{ name, text string }{
		{"machine", runDescription + "\n"},
		{"targets", buildSummaryTable(targets).formatMarkdown()},
		{"service", service},
		{"others", untargeted.formatMarkdown()},
	} {
		begin, end := "<!-- bench:"+section.name+" -->", "<!-- /bench:"+section.name+" -->"
		before, rest, _ := strings.Cut(page, begin)
		_, after, ok := strings.Cut(rest, end)
		if !ok {
			return "", fmt.Errorf("%s must contain %s followed by %s", path, begin, end)
		}
		page = before + begin + "\n\n" + section.text + "\n" + end + after
	}
	return page, nil
}

// reportedModules are the modules whose versions affect the results.
var reportedModules = []string{
	"github.com/go-redis/cache/v9", "github.com/jackc/pgx/v5", "github.com/maypok86/otter/v2",
	"github.com/redis/go-redis/v9", "github.com/redis/rueidis/rueidisaside", "github.com/viccon/sturdyc",
	"github.com/vmihailenco/msgpack/v5", "github.com/zeromicro/go-zero",
}

// describeRun returns the command, the hardware and the versions.
func describeRun(ctx context.Context, env *environment, args []string) string {
	var postgres string
	must(env.postgres().pool.QueryRow(ctx, "SELECT split_part(current_setting('server_version'), ' ', 1)").Scan(&postgres))
	redis := mustValue(env.redis[standalone]().masters[0].InfoMap(ctx, "server").Result())["Server"]["redis_version"]
	versions := []string{runtime.Version(), "Redis " + redis, "PostgreSQL " + postgres}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if slices.Contains(reportedModules, module.Path) {
				versions = append(versions, strings.TrimPrefix(module.Path, "github.com/")+" "+module.Version)
			}
		}
	}
	return fmt.Sprintf("Measured by `GOWORK=off go run . %s` in `bench/`, on %d cores (%s, %s/%s) shared by the callers and the servers. "+
		"Results are medians of up to %d rounds, ± half their range. Versions: %s.",
		strings.Join(args, " "), runtime.NumCPU(), cmp.Or(readCPUModel(), "unknown model"), runtime.GOOS, runtime.GOARCH, env.rounds, strings.Join(versions, ", "))
}

// readCPUModel returns "" if /proc/cpuinfo has no model name.
func readCPUModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return ""
}
