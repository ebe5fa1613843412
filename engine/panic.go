package engine

import (
	"fmt"
	"runtime/debug"
)

// Contain turns a panic into the error of the function that defers it, for the work of a request
// that runs on a goroutine of its own.
func Contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}
