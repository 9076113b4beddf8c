package integration

import (
	"fmt"
	"html"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The go command's test cache ignores files outside this module, so run these tests
// with -count=1 after editing a page.

func TestDocLinksResolve(t *testing.T) {
	for _, problem := range findBrokenLinks(t, os.DirFS("..")) {
		t.Error(problem)
	}
}

func TestDocTestNamesExist(t *testing.T) {
	for _, problem := range findUnknownTestNames(t, os.DirFS("..")) {
		t.Error(problem)
	}
}

const codeSpan = "``.+?``|`[^`]+`"

var (
	fencePattern           = regexp.MustCompile("^[\\s>]*(`{3,}|~{3,})([^`]*)$")
	codeSpanPattern        = regexp.MustCompile(codeSpan)
	headingPattern         = regexp.MustCompile(`^ {0,3}#{1,6}\s+(.*?)(?:\s+#+)?\s*$`)
	setextUnderlinePattern = regexp.MustCompile(`^ {0,3}(?:=+|-+)\s*$`)
	// markupPattern matches a code span, or inline markup that is not in the rendered
	// text: a link destination, an HTML tag, or underscores around emphasis.
	markupPattern = regexp.MustCompile("(" + codeSpan + `)|\]\([^)]*\)|</?[a-zA-Z][^>]*>|\b_+([^_]+)_+\b`)
	// nonAnchorPattern matches the characters that GitHub omits from an anchor.
	nonAnchorPattern = regexp.MustCompile(`[^\pL\pM\p{Nd}\p{Nl}\p{Pc} -]`)
	// linkPattern captures the destination of an inline link or image (with or without
	// angle brackets), of a link reference definition, or of an HTML attribute.
	linkPattern       = regexp.MustCompile(`\]\(\s*(?:<([^>]+)>|([^\s)]+))|^ {0,3}\[[^^\]][^\]]*\]:\s*(\S+)|\b(?:href|src)="([^"]+)"`)
	lineAnchorPattern = regexp.MustCompile(`^L\d+(?:-L\d+)?$`)
	// testNamePattern captures "func " if the name is being declared, and the name.
	testNamePattern = regexp.MustCompile(`\b(func )?((?:Test|Benchmark|Example|Fuzz)[A-Z_]\w*)`)
)

// readFiles returns the paths in repo that end in suffix, in lexical order, and the
// contents of each.
func readFiles(t *testing.T, repo fs.FS, suffix string) (paths []string, contents map[string]string) {
	contents = map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(file, suffix):
			return nil
		}
		data, err := fs.ReadFile(repo, file)
		paths, contents[file] = append(paths, file), string(data)
		return err
	}))
	require.NotEmpty(t, paths, "no file name ends in %s", suffix)
	return paths, contents
}

// splitProseLines splits page into lines, and empties those in fenced code blocks so
// that line numbers are preserved.
func splitProseLines(page string) []string {
	lines, openFence := strings.Split(page, "\n"), ""
	for i, line := range lines {
		switch match := fencePattern.FindStringSubmatch(line); {
		case openFence == "" && match == nil:
			continue
		case openFence == "":
			openFence = match[1]
		case match != nil && strings.HasPrefix(match[1], openFence) && strings.TrimSpace(match[2]) == "":
			openFence = ""
		}
		lines[i] = ""
	}
	return lines
}

// collectAnchors returns the anchors that GitHub generates for the headings in page:
// the rendered text in lower case, without punctuation other than "-" and "_", and with
// "-" for each space. Duplicates get the suffixes -1, -2 and so on.
func collectAnchors(page string) map[string]bool {
	anchors, lines := map[string]bool{}, splitProseLines(page)
	for i, line := range lines {
		heading := strings.TrimSpace(line)
		if match := headingPattern.FindStringSubmatch(line); match != nil {
			heading = match[1]
		} else if heading == "" || i+1 == len(lines) || !setextUnderlinePattern.MatchString(lines[i+1]) {
			continue
		}
		text := html.UnescapeString(markupPattern.ReplaceAllString(heading, "$1$2"))
		base := strings.ReplaceAll(nonAnchorPattern.ReplaceAllString(strings.ToLower(text), ""), " ", "-")
		anchor := base
		for n := 1; anchors[anchor]; n++ {
			anchor = fmt.Sprintf("%s-%d", base, n)
		}
		anchors[anchor] = true
	}
	return anchors
}

// findBrokenLinks returns a message for each relative link in repo's Markdown files
// whose file or anchor does not exist.
func findBrokenLinks(t *testing.T, repo fs.FS) (problems []string) {
	files, pages := readFiles(t, repo, ".md")
	for _, file := range files {
		for i, line := range splitProseLines(pages[file]) {
			for _, match := range linkPattern.FindAllStringSubmatch(codeSpanPattern.ReplaceAllString(line, "code"), -1) {
				destination := strings.Join(match[1:], "") // only one group matches
				if err := checkLink(repo, pages, file, destination); err != nil {
					problems = append(problems, fmt.Sprintf("%s:%d: link %s: %v", file, i+1, destination, err))
				}
			}
		}
	}
	return problems
}

// checkLink resolves destination relative to sourceFile. It ignores external URLs.
func checkLink(repo fs.FS, pages map[string]string, sourceFile, destination string) error {
	link, err := url.Parse(destination)
	if err != nil || link.Scheme != "" || link.Host != "" {
		return err
	}
	target := sourceFile
	if path.IsAbs(link.Path) {
		target = path.Join(".", link.Path)
	} else if link.Path != "" {
		target = path.Join(path.Dir(sourceFile), link.Path)
	}
	info, err := fs.Stat(repo, target)
	if err != nil {
		return fmt.Errorf("%s does not exist in the repository", target)
	}
	if info.IsDir() {
		target = path.Join(target, "README.md") // which GitHub renders below the file list
	}
	page, isMarkdown := pages[target]
	if link.Fragment == "" || collectAnchors(page)[link.Fragment] || !isMarkdown && lineAnchorPattern.MatchString(link.Fragment) {
		return nil
	}
	return fmt.Errorf("%s has no anchor #%s", target, link.Fragment)
}

// findUnknownTestNames returns a message for each test, benchmark, example or fuzz test
// that a Markdown file mentions and no test file declares. The docs refer to a group of
// tests by the leading words of their names, so such a prefix counts as declared.
// Fenced code is included, because "go test -run" passes if its pattern matches
// nothing. A declaration in a code sample is not a mention.
func findUnknownTestNames(t *testing.T, repo fs.FS) (problems []string) {
	declared := map[string]bool{}
	_, sources := readFiles(t, repo, "_test.go")
	for _, source := range sources {
		for line := range strings.Lines(source) {
			if match := testNamePattern.FindStringSubmatch(line); match != nil && strings.HasPrefix(line, "func "+match[2]+"(") {
				for i, r := range match[2] {
					if unicode.IsUpper(r) || r == '_' {
						declared[match[2][:i]] = true
					}
				}
				declared[match[2]] = true
			}
		}
	}
	files, pages := readFiles(t, repo, ".md")
	for _, file := range files {
		for i, line := range strings.Split(pages[file], "\n") {
			for _, match := range testNamePattern.FindAllStringSubmatch(line, -1) {
				if match[1] == "" && !declared[match[2]] {
					problems = append(problems, fmt.Sprintf("%s:%d: no test file declares %s", file, i+1, match[2]))
				}
			}
		}
	}
	return problems
}

func newTextFile(lines ...string) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte(strings.Join(lines, "\n"))}
}

func TestCollectAnchors(t *testing.T) {
	for page, expected := range map[string][]string{
		"## 1. The cache's `Get`, and Set: why?":    {"1-the-caches-get-and-set-why"},
		"# Write-behind & max_pending ##":           {"write-behind--max_pending"},
		"# [Link](a.md) _one_ <b>two</b> `_<c>_`":   {"link-one-two-_c_"},
		"## 三大问题":                                   {"三大问题"},
		"# A\n# A\n# A-1\n# a":                      {"a", "a-1", "a-1-1", "a-2"},
		"Title\n===\n\n---\n#hashtag":               {"title"},
		"````\n```\n# A\n````\n~~~\n# B\n~~~\n## C": {"c"},
	} {
		assert.ElementsMatch(t, expected, slices.Collect(maps.Keys(collectAnchors(page))), page)
	}
}

func TestFindBrokenLinks(t *testing.T) {
	repo := fstest.MapFS{
		"main.go":   newTextFile("package main"),
		"README.md": newTextFile("# Install", "[a](docs/a.md#usage) [b](docs) [c](https://example.com/x#y) [d](main.go#L1)"),
		"docs/a.md": newTextFile(
			"# Usage",
			`[a](#usage) [b](../README.md#install "title") [c](/main.go) [d](..#install) [e](<a.md>)`,
			"`F[T](x)`",
			"```go",
			"F[T](x)",
			"```",
			"[`a`](#install) ![b](b.svg)",
			"[c]: ../../outside.md",
			`<a href="../main.go#main">d</a>`,
		),
	}
	assert.Equal(t, []string{
		"docs/a.md:7: link #install: docs/a.md has no anchor #install",
		"docs/a.md:7: link b.svg: docs/b.svg does not exist in the repository",
		"docs/a.md:8: link ../../outside.md: ../outside.md does not exist in the repository",
		"docs/a.md:9: link ../main.go#main: main.go has no anchor #main",
	}, findBrokenLinks(t, repo))
}

func TestFindUnknownTestNames(t *testing.T) {
	repo := fstest.MapFS{
		"a_test.go": newTextFile("func TestHistorySoak(t *testing.T) {}", "// func TestRemoved(t *testing.T) {}"),
		"a.md":      newTextFile("Tests: `TestHistory`, `TestHistorySoak`, `TestRemoved`.", "```", "func TestSample(t *testing.T) {", "go test -run TestHist", "```"),
	}
	assert.Equal(t, []string{
		"a.md:1: no test file declares TestRemoved",
		"a.md:4: no test file declares TestHist",
	}, findUnknownTestNames(t, repo))
}
