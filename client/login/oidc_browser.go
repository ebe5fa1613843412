package login

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/oauth2"
)

// browserCommand is what opens a page that is given after it, or nil where there is no browser.
func browserCommand() []string {
	chosen := os.Getenv("BROWSER")
	command := strings.Fields(chosen)
	if _, err := exec.LookPath(chosen); err == nil { // a path may hold spaces
		return []string{chosen}
	}
	switch {
	case len(command) > 0:
	case os.Getenv("SSH_CONNECTION") != "":
		return nil
	case runtime.GOOS == "windows":
		command = []string{"rundll32", "url.dll,FileProtocolHandler"}
	case runtime.GOOS == "darwin":
		command = []string{"open"}
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "":
		command = []string{"xdg-open"}
	default:
		return nil
	}
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil
	}
	return command
}

// openPage does its best. The person has the address too.
func openPage(address string) {
	if command := browserCommand(); command != nil {
		browser := exec.Command(command[0], append(command[1:], address)...)
		if browser.Start() == nil {
			go func() { _ = browser.Wait() }()
		}
	}
}

// byBrowser has the person sign in on this machine. The provider sends the browser back to the loopback with a code.
func (p *provider) byBrowser(ctx context.Context, out io.Writer, parameters []oauth2.AuthCodeOption) (*oauth2.Token, error) {
	listener, redirect, err := listenForRedirect(p.RedirectURL)
	if err != nil {
		return nil, err
	}
	back := callback{state: rand.Text(), answers: make(chan url.Values, 1)}
	server := &http.Server{Handler: back, ReadHeaderTimeout: providerTimeout}
	go func() { _ = server.Serve(listener) }() // ends with Close
	defer server.Close()

	config := p.config
	config.RedirectURL = redirect
	proof := oauth2.GenerateVerifier()
	page := config.AuthCodeURL(back.state, append(parameters, oauth2.S256ChallengeOption(proof))...)
	if err := p.checkPage(page); err != nil {
		return nil, err
	}
	fmt.Fprintf(out, "Sign in with your browser. If it does not open, visit this page on this machine:\n\n  %s\n\n", page)
	openPage(page)
	waiting, cancel := context.WithTimeoutCause(ctx, signInTimeout, errNobodySignedIn)
	defer cancel()
	var answer url.Values
	select {
	case answer = <-back.answers:
	case <-waiting.Done():
		return nil, context.Cause(waiting)
	}
	if answer.Has("error") {
		return nil, p.refusal(answer.Get("error"), answer.Get("error_description"))
	}
	if answer.Has("iss") && answer.Get("iss") != p.Issuer {
		return nil, fmt.Errorf("the browser came back from %.200q, and not from %s", answer.Get("iss"), p.Issuer)
	}
	tokens, err := config.Exchange(p.context(ctx), answer.Get("code"), oauth2.VerifierOption(proof))
	if err != nil {
		return nil, p.explain(err)
	}
	return tokens, p.checkNonce(ctx, tokens)
}

func (p *provider) checkNonce(ctx context.Context, tokens *oauth2.Token) error {
	text, err := p.idToken(tokens)
	if err != nil {
		return err
	}
	token, err := p.verifier.Verify(ctx, text)
	if err != nil {
		return fmt.Errorf("cannot verify the ID token of %s: %w", p.Issuer, err)
	}
	if token.Nonce != p.nonce {
		return fmt.Errorf("the ID token of %s is from another sign-in: run the command again", p.Issuer)
	}
	return nil
}

// listenForRedirect opens the loopback port of a redirect URL, and returns that URL with the port.
func listenForRedirect(address string) (net.Listener, string, error) {
	redirect, err := url.Parse(address)
	if err != nil || redirect.Hostname() != "localhost" && !net.ParseIP(redirect.Hostname()).IsLoopback() {
		return nil, "", fmt.Errorf("the gateway names the redirect URL %.200q, which is not on the loopback", address)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(redirect.Hostname(), cmp.Or(redirect.Port(), "0")))
	if err != nil {
		return nil, "", fmt.Errorf("cannot wait for the browser (%w): free the port, or add --device", err)
	}
	redirect.Host = net.JoinHostPort(redirect.Hostname(), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	return listener, redirect.String(), nil
}

// callback takes the first request that has the state. Any page or local user can send others,
// which must not end the login.
type callback struct {
	state   string
	answers chan url.Values
}

func (c callback) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := r.URL.Query()
	if subtle.ConstantTimeCompare([]byte(answer.Get("state")), []byte(c.state)) != 1 {
		http.Error(w, "This is not the sign-in that dockgate is waiting for.", http.StatusBadRequest)
		return
	}
	// The page is whole before the answer lets the server close.
	const page = "You can close this page. The terminal says how the login went.\n"
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	_, _ = io.WriteString(w, page) // the login goes on without the browser
	_ = http.NewResponseController(w).Flush()
	select {
	case c.answers <- answer:
	default:
	}
}
