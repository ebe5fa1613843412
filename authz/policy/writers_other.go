//go:build !linux

package policy

func openForWriting(string) bool { return false }
