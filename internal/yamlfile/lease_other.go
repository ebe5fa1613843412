//go:build !linux

package yamlfile

import "os"

func excludeWriters(*os.File) bool { return true }
