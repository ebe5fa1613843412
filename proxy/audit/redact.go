//go:build !windows

package audit

import (
	"cmp"
	"encoding/json"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// hidden stands for a secret. It needs no escaping in a URL.
const hidden = "REDACTED"

// Limits, in bytes, on what a client can put in an event.
const (
	maxName    = 256
	maxText    = 2048
	maxCommand = 8192
	// maxSearched is the most text in which secrets are looked for, as the search is slow.
	maxSearched = 32 << 10
)

// shortestSecret keeps values such as "1" and "true" from blanking half of a message.
const shortestSecret = 6

// shownParameters are the query parameters whose values are logged. Any other may hold a secret,
// as buildargs, changes, labels and outputs do.
var shownParameters = strings.Fields(`all author cachefrom condition container copyUIDGID details dockerfile filters
	follow force forcerm fromImage fromSrc h limit link logs name names namespace hostWide networkmode noOverwriteDirNonDir nocache
	noprune path pause platform port ps_args pull q quiet remote repo rm signal since size stderr stdin stdout stream
	t tag tail target term timestamps type until v version w`)

var (
	urlLogin = regexp.MustCompile(`(://)[^/\s]*@|(^|[\s"'=])[^/\s"':=]+:[^/\s]*@([^\s/:]+(?::\d+)?/)`)
	urlQuery = regexp.MustCompile(`(://[^?\s]*\?)[^\s"']+`)
	// secretName matches the names of variables and flags that announce a secret.
	secretName  = `[\w.-]*(?:passw(?:or)?d|passphrase|_pass|requirepass|pwd|secret|token|credentials?|[_-]key|apikey|authorization)`
	secretValue = regexp.MustCompile(`(?i)(` + secretName + `=|--` + secretName +
		`\s+|\b(?:authorization:\s*\w+|bearer)\s+)("[^"]*"|'[^']*'|[^\s;"']+)`)
	secretFlag = regexp.MustCompile(`(?i)^--` + secretName + `$`)
)

// Clip bounds a client's text for a span, as it is bounded in an event.
func Clip(text string) string { return clip(strings.ToValidUTF8(text, "\uFFFD"), maxText) }

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// withoutLogins hides the user, password and query of each URL in text.
func withoutLogins(text string) string {
	if !strings.ContainsAny(text, "@?") {
		return text
	}
	text = urlLogin.ReplaceAllString(text, "${1}${2}"+hidden+"@${3}")
	return urlQuery.ReplaceAllString(text, "${1}"+hidden)
}

// safeText cuts last, as a cut could separate a password from the @ that gives it away.
func safeText(text string, limit int) string {
	return clip(withoutLogins(clip(text, maxSearched)), limit)
}

func safeURI(target *url.URL) string {
	if target.RawQuery == "" {
		return clip(target.EscapedPath(), maxText)
	}
	query := target.Query()
	for key, values := range query {
		for i, value := range values {
			if slices.Contains(shownParameters, key) {
				values[i] = withoutLogins(value)
			} else if !slices.Contains([]string{"", "0", "1", "null", "{}", "[]"}, value) {
				values[i] = hidden
			}
		}
	}
	return clip(target.EscapedPath()+"?"+query.Encode(), maxText)
}

// safeCommand hides what is plainly a secret. No rule can find every one in a command line.
func safeCommand(command []string) []string {
	var safe []string
	room := maxCommand
	for i, word := range command {
		if room <= 0 {
			return append(safe, "…")
		}
		if i > 0 && secretFlag.MatchString(command[i-1]) {
			word = hidden
		} else if strings.ContainsAny(word, "= \t\n") {
			word = secretValue.ReplaceAllString(clip(word, maxSearched), "${1}"+hidden)
		}
		word = safeText(word, room)
		safe = append(safe, word)
		room -= len(word) + 1
	}
	return safe
}

// Redactor returns a function that makes text fit for a log or span, even if a policy or plugin
// has quoted the request in it: it hides the request's environment values and build arguments.
func (c *Call) Redactor() func(string) string {
	values := c.secrets()
	// The longest come first, so that a value is not broken up by a shorter one inside it.
	slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	values = slices.Compact(values)
	return func(text string) string {
		if len(text) > maxSearched { // A cut would leave a part of a secret that no longer matches.
			return "(a message too long to record)"
		}
		var pairs []string
		for _, value := range values {
			if len(value) >= shortestSecret && len(value) <= len(text) {
				quoted := strconv.Quote(value)
				pairs = append(pairs, value, hidden, quoted[1:len(quoted)-1], hidden, url.QueryEscape(value), hidden)
			}
		}
		return safeText(strings.NewReplacer(pairs...).Replace(text), maxText)
	}
}

func (c *Call) secrets() (values []string) {
	assignment := func(text string) {
		if _, value, _ := strings.Cut(text, "="); value != "" {
			values = append(values, value)
			if len(value) < shortestSecret {
				values = append(values, text)
			}
		}
	}
	query := c.HTTP.URL.Query()
	for _, text := range query["buildargs"] {
		var args map[string]string
		_ = json.Unmarshal([]byte(text), &args) // What does not decode is hidden whole.
		values = append(values, text)
		for name, value := range args {
			assignment(name + "=" + value)
		}
	}
	for _, change := range query["changes"] {
		values = append(values, change)
		assignment(change)
	}
	if c.Request != nil && c.Body != nil {
		eachVariable(reflect.ValueOf(c.Body), true, assignment)
	}
	return values
}

// eachVariable visits the strings in every list called Env, and in a body that is itself a list.
func eachVariable(node reflect.Value, isEnv bool, visit func(string)) {
	node = reflect.Indirect(node)
	switch node.Kind() {
	case reflect.String:
		if isEnv {
			visit(node.String())
		}
	case reflect.Slice:
		for i := range node.Len() {
			eachVariable(node.Index(i), isEnv, visit)
		}
	case reflect.Struct:
		for field, value := range node.Fields() {
			eachVariable(value, field.Name == "Env", visit)
		}
	default:
	}
}
