package main

import "github.com/spf13/cobra"

// localTarget finds none, as no gateway runs on Windows.
func localTarget(*cobra.Command, string) (*target, error) { return nil, nil }
