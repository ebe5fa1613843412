package audit

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Filter picks events. A field that is not set lets every event pass.
type Filter struct {
	// User also finds the NAMESPACE/User whom a team lead has invited.
	User string
	// Namespace includes its sandboxes.
	Namespace string
	// Verb, Resource and Name must all fit one of the rights that the call asked for.
	Verb, Resource, Name string
	Since, Until         time.Time
	Refused              bool
}

// Matches reports whether the event passes.
func (f *Filter) Matches(e *Event) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	asked := func(q Question) bool {
		return !q.Optional && is(f.Verb, q.Verb) && is(f.Name, q.Name) && (is(f.Resource, q.Resource) || f.Resource == q.FullResource())
	}
	inPlace := is(f.Namespace, e.ObjectRef.Namespace) || strings.HasPrefix(e.ObjectRef.Namespace, f.Namespace+".")
	inTime := !e.StageTime.Before(f.Since) && (f.Until.IsZero() || e.StageTime.Before(f.Until))
	team, _, _ := strings.Cut(e.ObjectRef.Namespace, ".")
	byUser := is(f.User, e.User.Username) || e.User.Username == team+"/"+f.User
	return byUser && inPlace && inTime && (!f.Refused || e.Refused()) &&
		(asked(Question{Verb: e.Verb, ObjectRef: e.ObjectRef}) || slices.ContainsFunc(e.Questions, asked))
}

func (f *Filter) texts() map[string]*string {
	return map[string]*string{"user": &f.User, "namespace": &f.Namespace, "verb": &f.Verb, "resource": &f.Resource, "object": &f.Name}
}

func (f *Filter) times() map[string]*time.Time {
	return map[string]*time.Time{"since": &f.Since, "until": &f.Until}
}

// Values is the filter as URL parameters.
func (f *Filter) Values() url.Values {
	values := url.Values{}
	for name, text := range f.texts() {
		if *text != "" {
			values.Set(name, *text)
		}
	}
	for name, moment := range f.times() {
		if !moment.IsZero() {
			values.Set(name, moment.Format(time.RFC3339Nano))
		}
	}
	if f.Refused {
		values.Set("refused", "true")
	}
	return values
}

// ParseFilter undoes [Filter.Values].
func ParseFilter(values url.Values) (f *Filter, err error) {
	f = &Filter{Refused: values.Get("refused") == "true"}
	for name, text := range f.texts() {
		*text = values.Get(name)
	}
	for name, moment := range f.times() {
		if values.Has(name) {
			err = errors.Join(err, moment.UnmarshalText([]byte(values.Get(name))))
		}
	}
	return f, err
}

// Page is the result of a search.
type Page struct {
	// Events are the oldest first.
	Events []*Event `json:"events"`
	// Cursor makes the next search return only newer events.
	Cursor int64 `json:"cursor,string"`
	// Cut says that older events matched too, and did not fit.
	Cut bool `json:"cut,omitempty"`
	// KeptFrom is set if the search reached back to where events may have been dropped.
	KeptFrom time.Time `json:"keptFrom,omitzero"`
}
