package engine

// A JSON body of a few megabytes can decode to gigabytes: each {} in a list becomes a whole struct.
const (
	// MaxValues is how many values a body may hold. A published port takes six.
	MaxValues = 200_000
	// MaxDepth is how deeply a body may be nested.
	MaxDepth = 64
)

// checkBounds looks only at punctuation, and leaves the syntax to the decoder.
func checkBounds(data []byte) error {
	values := 0
	depth := 0
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			depth++
			if depth > MaxDepth {
				return badRequest("the body is nested deeper than %d levels", MaxDepth)
			}
			fallthrough
		case c == ',':
			values++
			if values > MaxValues {
				return badRequest("the body holds more than %d values", MaxValues)
			}
		}
	}
	return nil
}
