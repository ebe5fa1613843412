package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"dockgate/client/connect"
	"dockgate/client/login"
)

type loginCommand struct {
	login.Options
	noBackground, keepRenewed bool
}

func init() {
	var o loginCommand
	cmd := &cobra.Command{
		Use:   "login [URL]",
		Short: "Get a certificate from a gateway, and select a Docker context for it",
		Long: "Make a key on this machine, get a short-lived certificate for it, and select a Docker context that uses it.\n" +
			"With neither --invite nor --token-file, you sign in at your company's OIDC provider.\n" +
			"With no URL, renew this machine's logins now, and get the contexts of any new namespaces.",
		Example: "  dockgate login https://docker.example.com:2376 --invite CODE\n  dockgate login",
		Args:    cobra.MaximumNArgs(1),
		RunE:    o.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Code, "invite", "", "the code of an invitation")
	flags.StringVar(&o.Token.File, "token-file", "", "a file with an OIDC ID token, as a CI job has; - is standard input")
	flags.BoolVar(&o.Token.Device, "device", false, "sign in with a code on any machine, even if this one has a browser")
	flags.BoolVar(&o.noBackground, "no-background", false, "start no process to keep the login renewed")
	flags.BoolVar(&o.keepRenewed, "keep-renewed", false, "be that process: stay, and renew each login when it is due")
	cmd.MarkFlagsMutuallyExclusive("invite", "token-file", "device", "keep-renewed")
	rootCmd.AddCommand(cmd)
}

func (o *loginCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	home, err := login.FindHome()
	if err != nil {
		return err
	}
	o.Token.Out = os.Stderr
	o.Background = !o.noBackground && o.Token.File == ""
	switch {
	case o.keepRenewed && len(args) > 0:
		return usagef("--keep-renewed takes no URL: log in first")
	case o.keepRenewed:
		return home.RunRenewer(ctx, slog.Default())
	case len(args) == 0 && o.Code+o.Token.File != "":
		return usagef("give the gateway's URL too")
	}
	defer startRenewer(home)
	if len(args) == 0 {
		return o.renewAll(ctx, home)
	}
	gateway, err := login.ParseURL(args[0])
	if err != nil {
		return usageError{err}
	}
	o.KeepContext = connectedTo(ctx, gateway)
	l, err := home.Login(ctx, gateway, o.Options)
	if err != nil {
		return err
	}
	printLogin(ctx, home, l)
	if os.Getenv("DOCKER_HOST")+os.Getenv("DOCKER_CONTEXT") != "" {
		fmt.Println("This shell's variables override the context. To use it here, run:\n  " + unsetCommand())
	}
	return nil
}

// renewAll sends the person to their provider again where a renewal without them fails.
func (o *loginCommand) renewAll(ctx context.Context, home login.Home) error {
	logins, failures := home.List()
	if len(logins) == 0 && failures == nil {
		return login.ErrNotLoggedIn
	}
	for _, old := range logins {
		l, err := home.Renew(ctx, old.Address)
		if old.NeedsSignIn(err) {
			warnf("%v", err)
			l, err = home.Login(ctx, old.Gateway, login.Options{Token: o.Token, Background: old.Background, KeepContext: true})
		}
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		printLogin(ctx, home, l)
	}
	return failures
}

func printLogin(ctx context.Context, home login.Home, l *login.Login) {
	fmt.Printf("Logged in to %s as %s.\n", l.Address, tableCell(l.User))
	current := home.CurrentContext()
	for _, context := range l.Contexts {
		if context.Name == current {
			fmt.Printf("The Docker context is %q, %s.\n", context.Name, tableCell(context.Place()))
		}
	}
	for _, context := range l.Contexts {
		if context.Name != current {
			fmt.Printf("To work %s: docker context use %s\n", tableCell(context.Place()), context.Name)
		}
	}
	if connectedTo(ctx, l.Gateway) {
		fmt.Println("'dockgate connect' stays in the namespace where it began. To change that, run 'dockgate disconnect', " +
			"choose a context, and connect again.")
	} else if l.Undecided && !slices.ContainsFunc(l.Contexts, func(c login.Context) bool { return c.Name == current }) {
		warnf("none of these contexts is selected, as none is your usual one: choose one, " +
			"or an administrator can with 'dockgate grant NAME --role R -n NAMESPACE --default'")
	}
}

// connectedTo reports whether `dockgate connect` runs for the gateway.
func connectedTo(ctx context.Context, gateway login.Gateway) bool {
	home, err := connect.FindHome()
	if err != nil {
		return false
	}
	status, err := home.Status(ctx)
	return err == nil && status.Gateway == gateway.Host()
}

func startRenewer(home login.Home) {
	if err := home.StartRenewer("login", "--keep-renewed"); err != nil {
		warnf("cannot start the process that keeps logins renewed: %v", err)
	}
}

// renewsNothing names the commands that use no login, or look after it themselves.
var renewsNothing = []string{"serve", "plugin", "init", "login", "logout", "disconnect", "version", "help"}

// renewLogin comes before every other command. It renews the login in use if that is due, and after
// a reboot starts the process that keeps it so.
func renewLogin(cmd *cobra.Command) {
	if cmd.Hidden || slices.Contains(renewsNothing, cmd.Name()) || cmd.HasParent() && cmd.Parent().Name() == "completion" {
		return
	}
	home, err := login.FindHome()
	if err != nil || os.Getenv("SUDO_USER") != "" && os.Geteuid() == 0 { // root's files would lock the person out of their own
		return
	}
	if l := home.InUse(); l != nil {
		ctx, cancel := context.WithTimeout(cmd.Context(), 20*time.Second)
		defer cancel()
		if err := home.RenewIfDue(ctx, l); err != nil {
			warnf("cannot renew your login: %v", err)
		}
	}
	startRenewer(home)
}
