//go:build !windows

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"dockgate": main}) }

// TestCommands runs each script in testdata, with DOCKGATE_DIR set to $WORK/state.
func TestCommands(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("DOCKGATE_DIR", filepath.Join(env.WorkDir, "state"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
	})
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range settingFields {
		if row := "| `" + envPrefix + field.Tag.Get("env") + "`"; !strings.Contains(string(page), row) {
			t.Errorf("docs/reference/settings.md lacks the row %s", row)
		}
	}
}
