package engine

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
)

func TestShapesEditOnlyTheirSpots(t *testing.T) {
	schema := NewReplySchema(ReplyField{Path: "[].Name"}, ReplyField{Path: "[].Peers.*.Name"}, ReplyField{Path: "[].Networks.{}"}, ReplyField{Path: "[].Tags.[]"})
	visit := func(_ *ReplyField, value []byte) ([]byte, error) {
		if string(value) == `"theirs"` {
			return nil, ErrOmit
		}
		return []byte(`"X"`), nil
	}
	for in, want := range map[string]string{
		"[]\n": "[]\n",
		`null`: `null`,
		`[{"New":{"Name":"a"},"Name":"a","N":1.50}]`:                        `[{"New":{"Name":"a"},"Name":"X","N":1.50}]`,
		`[{"Name":"theirs","Tags":["a"]},{"Name":"a"},{"Name":"theirs"}]`:   `[{"Name":"X"}]`,
		`[{"Name":"theirs","Peers":{"1":{"Name":"a"}},"Networks":{"a":1}}]`: `[]`,
		`[{"Peers":{"1":{"Name":"theirs"},"2":{"Name":"a"}}}]`:              `[{"Peers":{"2":{"Name":"X"}}}]`,
		`[{"Networks":{"a":{},"theirs":{}},"Tags":["theirs","a"]}]`:         `[{"Networks":{"X":{}},"Tags":["X"]}]`,
		`[{"Peers":null,"Tags":null}]`:                                      `[{"Peers":null,"Tags":null}]`,
	} {
		if got, err := schema.Edit(nil, []byte(in), visit); err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v; want %s", in, got, err, want)
		}
	}
	if _, err := NewReplySchema(ReplyField{Path: "Name"}).Edit(nil, []byte(`{"Name":"theirs"}`), visit); !errors.Is(err, ErrOmit) {
		t.Errorf("leaving out the whole document gave %v", err)
	}
}

func TestReadVisitsWhatEditVisits(t *testing.T) {
	schema := NewReplySchema(ReplyField{Path: "Networks.{}"}, ReplyField{Path: "Networks.*.IP"})
	var seen string
	err := schema.Read([]byte(`{"Networks":{"theirs":{"IP":1},"mine":{"IP":2}}}`), func(_ *ReplyField, value []byte) ([]byte, error) {
		if string(value) == `"theirs"` {
			return nil, ErrOmit
		}
		seen += string(value)
		return nil, nil
	})
	if err != nil || seen != `"mine"2` {
		t.Errorf("saw %s, %v", seen, err)
	}
	if schema.Read([]byte(`{"Networks":{},"cut`), nil) == nil {
		t.Error("a cut document was read")
	}
}

func TestBlankEnvKeepsOnlyNames(t *testing.T) {
	got, err := configEnv.Edit(nil, []byte(`{"Config":{"Env":["A=b=\"c\"","EMPTY=","UNSET"],"Labels":{"Env":"x=y"}}}`), BlankEnv)
	if want := `{"Config":{"Env":["A=","EMPTY=","UNSET"],"Labels":{"Env":"x=y"}}}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

// An edit must see the fields that a decoder sees, and leave valid JSON whatever it leaves out.
func FuzzShape(f *testing.F) {
	f.Add([]byte(`[{"Name":"/a","Mounts":[{"Name":"b"}, 1],"Config":{"Image":"\u003c"},"x\ny":[]}]`))
	f.Add([]byte(`[ {"Names":["/a"],"NetworkSettings":{"Networks":{"a":{}, "bb":null}}} , {"Id":"\\"} ]`))
	f.Fuzz(func(t *testing.T, doc []byte) {
		var seen, want []string
		_, err := NewReplySchema(ReplyField{Path: "[]"}).Edit(nil, doc, func(_ *ReplyField, value []byte) ([]byte, error) {
			seen = append(seen, string(value))
			return value, nil
		})
		var elements []json.RawMessage
		if json.Unmarshal(doc, &elements) != nil {
			return
		}
		for _, element := range elements {
			want = append(want, string(element))
		}
		if err != nil || !slices.Equal(seen, want) {
			t.Fatalf("%s: saw %q, %v", doc, seen, err)
		}
		for _, schema := range []*ReplySchema{containerList, networkList} {
			out, err := schema.Edit(nil, doc, func(_ *ReplyField, value []byte) ([]byte, error) {
				if len(value)%2 == 0 {
					return nil, ErrOmit
				}
				return []byte(`"X"`), nil
			})
			if err != nil || !json.Valid(out) {
				t.Fatalf("%s became %s: %v", doc, out, err)
			}
		}
	})
}

func TestACutReplyIsNeverEditedIntoAWholeOne(t *testing.T) {
	const whole = `[{"Names":["/a\\"],"Labels":{"x":"]}\""},"Mounts":[{"Name":"b"}],"N":12}]`
	for end := range len(whole) + 1 {
		_, err := containerList.Edit(nil, []byte(whole[:end]), func(_ *ReplyField, value []byte) ([]byte, error) { return value, nil })
		if (err == nil) != (end == len(whole)) {
			t.Errorf("%s: %v", whole[:end], err)
		}
	}
}
