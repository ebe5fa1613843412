//go:build !linux

package helper

func growPipes() {}
