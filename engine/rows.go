package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"dockgate/internal/budget"

	"github.com/go-faster/jx"
)

// KeepRows reads the reply to a list as it arrives, and leaves in it only the rows that keep accepts.
// So the other rows take no memory, however many there are. The lists may be members of an object,
// as in GET /volumes and GET /system/df: list is then the outermost key. row is valid only during the call.
func KeepRows(reply *http.Response, keep func(list string, row []byte) (bool, error)) error {
	f := rowFilter{keep: keep, ctx: contextOf(reply)}
	f.memory = budget.FromContext(f.ctx).Reservation(budget.Memory, "a list of the daemon's")
	defer f.memory.Release()
	err := f.value(jx.Decode(reply.Body, 32<<10), "")
	if err == nil {
		_, err = io.Copy(io.Discard, reply.Body) // its end frees the connection
	}
	_ = reply.Body.Close()
	if refusal, ok := errors.AsType[*budget.Error](err); ok {
		return refusal
	}
	if err != nil {
		return &Error{Status: http.StatusBadGateway, Message: "dockgate cannot read the Docker daemon's list", Cause: err}
	}
	reply.Body = io.NopCloser(bytes.NewReader(append(f.out.Bytes(), '\n')))
	_, err = Hold(reply)
	return err
}

type rowFilter struct {
	keep func(list string, row []byte) (bool, error)
	out  jx.Encoder
	row  jx.Raw

	ctx    context.Context
	memory budget.Reservation // for out and row
}

func (f *rowFilter) value(d *jx.Decoder, list string) error {
	switch d.Next() {
	case jx.Object:
		f.out.ObjStart()
		defer f.out.ObjEnd()
		return d.Obj(func(d *jx.Decoder, key string) error {
			f.out.FieldStart(key)
			return f.value(d, cmp.Or(list, key))
		})
	case jx.Array:
		f.out.ArrStart()
		defer f.out.ArrEnd()
		return d.Arr(func(d *jx.Decoder) error { return f.element(d, list) })
	}
	plain, err := d.Raw()
	f.out.Raw(plain)
	return err
}

// element keeps whatever is no row, such as a warning.
func (f *rowFilter) element(d *jx.Decoder, list string) (err error) {
	kept := d.Next() != jx.Object
	f.row, err = d.RawAppend(f.row[:0])
	// A buffer is there twice while it grows, and a row also in the decoder and in what is made of it.
	if size := int64(2*len(f.out.Bytes()) + 4*cap(f.row)); err == nil && size > SmallReply {
		err = f.memory.Resize(f.ctx, size)
	}
	if err == nil && !kept {
		kept, err = f.keep(list, f.row)
	}
	if err != nil || !kept {
		return err
	}
	f.out.Raw(f.row)
	if len(f.out.Bytes()) > MaxReply {
		return fmt.Errorf("the rows take more than %d bytes", MaxReply)
	}
	return nil
}

// Peek decodes a finite reply into out, and leaves it readable again.
func Peek(reply *http.Response, out any) error {
	data, err := Hold(reply)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, out)
}
