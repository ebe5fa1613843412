package edit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"dockgate/configs"
)

// EnsureDir creates the first policy folder, whole or not at all. It leaves an existing one
// alone. Call it at first set-up only: a folder that goes missing later must stop the gateway.
func EnsureDir(dir string) (err error) {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	staged, err := os.MkdirTemp(parent, ".policy-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staged)) }()
	if err := os.Chmod(staged, folderMode); err != nil {
		return err
	}
	if err := replaceFile(filepath.Join(staged, "registries.yaml"), configs.FirstPolicy); err != nil {
		return err
	}
	if err := os.Rename(staged, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
