package authz

import (
	"errors"
	"fmt"
)

// FieldError blames one field of a policy document, so that the loader can give its line.
type FieldError struct {
	Field string // such as "spec.validations[0].expression"
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// Faults collects the mistakes in a document, each as a [FieldError].
type Faults []error

// Add blames field, unless err is nil.
func (f *Faults) Add(field string, err error) {
	if err != nil {
		*f = append(*f, &FieldError{field, err})
	}
}

// Addf is Add with a formatted message.
func (f *Faults) Addf(field, format string, args ...any) { f.Add(field, fmt.Errorf(format, args...)) }

// Err joins the faults. It is nil if there are none.
func (f *Faults) Err() error { return errors.Join(*f...) }

// Item is the field of one element of a list.
func Item(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }
