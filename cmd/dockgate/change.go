package main

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"dockgate/engine"
	"dockgate/proxy/admin/wire"
)

// change asks the command's target for a change, and prints its report.
func change(cmd *cobra.Command, path string, query url.Values, order any) error {
	t, err := openTarget(cmd)
	if err != nil {
		return err
	}
	var report wire.Report
	if err := t.Call(cmd.Context(), http.MethodPost, path, query, order, &report); err != nil {
		if engine.AsError(err).Status == http.StatusBadRequest {
			return usageError{err}
		}
		return err
	}
	for _, line := range report.Lines {
		fmt.Println(printable(line))
	}
	for _, warning := range report.Warnings {
		warnf("%s", warning)
	}
	return nil
}
