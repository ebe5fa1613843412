package connect

import (
	"path/filepath"
	"testing"

	"dockgate/filesync"
)

func TestABindWhoseDownloadFailedIsKept(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		name string
		bind filesync.BindStatus
		want bool
	}{
		{"failed", filesync.BindStatus{Bind: filesync.Bind{Path: dir}, Error: "no space left"}, true},
		{"up to date", filesync.BindStatus{Bind: filesync.Bind{Path: dir}}, false},
		{"read-only", filesync.BindStatus{Bind: filesync.Bind{Path: dir, ReadOnly: true}, Error: "too large"}, false},
		{"deleted", filesync.BindStatus{Bind: filesync.Bind{Path: filepath.Join(dir, "gone")}, Error: "missing"}, false},
	} {
		if got := awaitsDownload(c.bind); got != c.want {
			t.Errorf("%s: kept is %v", c.name, got)
		}
	}
}
