//go:build !windows

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/pflag"

	"dockgate/authz/policy"
)

var (
	codeBlock   = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	link        = regexp.MustCompile(`\]\(([^):\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9_ -]`)
	// commandLine matches a dockgate command up to a comment, a redirection or the next command.
	commandLine = regexp.MustCompile(`(?m)(?:^|\$ |\| |&& |sudo |^  )dockgate ([a-z][^#|<>&;)\n]*)`)
)

// eachPage calls check with the path and the text of each page of the docs.
func eachPage(t *testing.T, check func(path, text string)) {
	t.Helper()
	for _, pattern := range []string{"../../*.md", "../../docs/*.md", "../../docs/reference/*.md"} {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page is at %s: %v", pattern, err)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			check(path, string(text))
		}
	}
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	anchors := map[string][]string{}
	eachPage(t, func(path, text string) {
		for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			anchors[path] = append(anchors[path], strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
		}
	})
	eachPage(t, func(path, text string) {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s: the link %s leads nowhere", path, match[1])
			}
		}
	})
}

func TestEveryCommandInTheDocsHasItsFlags(t *testing.T) {
	rootCmd.InitDefaultCompletionCmd()
	eachPage(t, func(path, text string) {
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			if block[1] != "sh" && block[1] != "console" {
				continue
			}
			for _, match := range commandLine.FindAllStringSubmatch(block[2], -1) {
				if err := checkCommandLine(match[1]); err != nil {
					t.Errorf("%s: dockgate %s: %v", path, match[1], err)
				}
			}
		}
	})
}

func checkCommandLine(line string) error {
	words, err := shlex.Split(line)
	if err != nil {
		return err
	}
	cmd, rest, err := rootCmd.Find(words)
	if err != nil {
		return err
	}
	cmd.InheritedFlags() // merges them into its own
	if err := cmd.Flags().ParseAll(rest, func(*pflag.Flag, string) error { return nil }); err != nil || !cmd.HasSubCommands() {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args()) // an unknown subcommand
}

func TestEveryPolicyInTheDocsLoads(t *testing.T) {
	eachPage(t, func(path, text string) {
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			if block[1] != "yaml" || !strings.HasPrefix(block[2], "kind: ") {
				continue
			}
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "example.yaml"), []byte(block[2]), 0o600); err != nil {
				t.Fatal(err)
			}
			_, err := policy.Load(policy.Options{Dir: dir})
			if err != nil && !needsAnotherFile.MatchString(err.Error()) {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}

// needsAnotherFile matches the only problem of an example that refers to what its page does not show.
var needsAnotherFile = regexp.MustCompile(`^[^\n]*(abac\.jsonl|opa-ca\.pem|policyName)[^\n]*$`)
