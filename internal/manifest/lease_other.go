//go:build !linux

package manifest

import "os"

func excludeWriters(*os.File) bool { return true }
