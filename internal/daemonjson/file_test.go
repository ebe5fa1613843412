//go:build !windows

package daemonjson

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func fileWith(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "daemon.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAddKeepsWhatIsThere(t *testing.T) {
	const added = `"builder":{"gc":{"enabled":true}}`
	for before, want := range map[string]string{
		"":                                     "{" + added + "}",
		"null":                                 "{" + added + "}",
		`{"mtu":9007199254740993}`:             "{" + added + `,"mtu":9007199254740993}`,
		`{"builder":{"gc":{"policy":[]}}}`:     `{"builder":{"gc":{"enabled":true,"policy":[]}}}`,
		`{"builder":{"gc":{"enabled":false}}}`: "which stays",
		"{" + added + "}":                      "has it already",
		`{"builder":5}`:                        "no place",
		`{"builder":`:                          "not a JSON object",
		`[]`:                                   "not a JSON object",
	} {
		f, err := Open(fileWith(t, before), nil)
		if err == nil {
			err = f.Add(Line{Key: "builder.gc.enabled", Value: true})
		}
		switch {
		case err != nil && !strings.Contains(err.Error(), want):
			t.Errorf("%s: got %v, want %s", before, err, want)
		case err == nil && strings.Join(strings.Fields(string(f.Text())), "") != want:
			t.Errorf("%s: got %s, want %s", before, f.Text(), want)
		}
	}
}

func TestSaveFollowsASymlinkAndRefusesAChangedFile(t *testing.T) {
	target := fileWith(t, "{}")
	link := filepath.Join(t.TempDir(), "link.json")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	var files [2]*File
	for i, key := range []string{"first", "second"} {
		f, err := Open(link, nil)
		if err != nil || f.Add(Line{Key: key, Value: true}) != nil {
			t.Fatalf("cannot add %s: %v", key, err)
		}
		files[i] = f
	}
	if _, err := files[0].Save(); err != nil {
		t.Fatal(err)
	}
	if _, err := files[1].Save(); err == nil {
		t.Error("a file that had changed was replaced")
	}
	if text, err := os.ReadFile(target); err != nil || !strings.Contains(string(text), "first") {
		t.Errorf("the link's target holds %s (%v)", text, err)
	}
}

func TestFlagsHaveEitherForm(t *testing.T) {
	flags := parseFlags(strings.Fields("-H fd:// --icc=false --config-file /srv/d.json --live-restore"))
	if _, given := flags["live-restore"]; !given || flags["icc"] != "false" || flags.ConfigFile() != "/srv/d.json" {
		t.Errorf("got %q", flags)
	}
}
