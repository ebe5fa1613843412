package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
)

// confirm asks a question that only "y" or "yes" agrees to. No input is a no.
func confirm(question string) bool {
	fmt.Fprintf(os.Stderr, "%s [y/N] ", question)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}
