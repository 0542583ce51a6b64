package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

const (
	// maxPayload is the size of the largest message and of the largest record.
	maxPayload = 16 << 20
	// A batch of lines is closed once it reaches either of these.
	batchBytes = 1 << 20
	batchLines = 8192
)

// open returns the file that args names, or stdin if it names none or "-".
func (a *app) open(args []string) (io.ReadCloser, error) {
	if len(args) == 0 || args[0] == "-" {
		if isTerminal(a.stdin) {
			a.notef("Reading from the terminal; end with Ctrl-D.")
		}
		return io.NopCloser(a.stdin), nil
	}
	f, err := os.Open(args[0])
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no file %q: name a file, or pipe the data to stdin", args[0])
	}
	return f, err
}

// readWhole reads the input as one payload.
func (a *app) readWhole(ctx context.Context, args []string) ([]byte, error) {
	return a.readUpTo(ctx, args, maxPayload, "split it")
}

// readUpTo is readWhole with another limit, and what to do about more.
func (a *app) readUpTo(ctx context.Context, args []string, limit int, remedy string) ([]byte, error) {
	in, err := a.open(args)
	if err != nil {
		return nil, err
	}
	defer func() { _ = in.Close() }()
	payload, err := untilSignal(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(in, int64(limit)+1)) })
	if err == nil && len(payload) > limit {
		return nil, fmt.Errorf("the input is too large: the limit is %.4g MiB, so %s", float64(limit)/(1<<20), remedy)
	}
	return payload, err
}

// untilSignal returns what read does, unless ctx ends first. A read of stdin
// cannot be cancelled, so it is then left to the exit.
func untilSignal[T any](ctx context.Context, read func() (T, error)) (none T, err error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case err := <-done:
		return result, err
	}
}

// readLines passes the input's lines to send, in order. A batch is whatever
// arrived while the one before was sent: large for a file, and without delay
// for a slow pipe. The lines before a bad one are sent.
func (a *app) readLines(ctx context.Context, args []string, send func(lines [][]byte) error) error {
	in, err := a.open(args)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	chunks := make(chan chunk, 8)
	go func() {
		r := lineReader{in: bufio.NewReaderSize(in, 128<<10)}
		for c := (chunk{}); c.err == nil; {
			c = r.next()
			select {
			case chunks <- c:
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		var batch chunk
		select {
		case batch = <-chunks:
		case <-ctx.Done():
			return ctx.Err()
		}
		// A chunk may hold a 16 MiB line, so only a batch that is still small takes another.
		for len(chunks) > 0 && batch.err == nil && !batch.full() {
			more := <-chunks
			batch = chunk{append(batch.lines, more.lines...), batch.size + more.size, more.err}
		}
		if len(batch.lines) > 0 {
			if err := send(batch.lines); err != nil {
				return err
			}
		}
		if errors.Is(batch.err, io.EOF) {
			return nil
		}
		if batch.err != nil {
			return batch.err
		}
	}
}

// chunk is a run of lines, and the error that ended the input after them.
type chunk struct {
	lines [][]byte
	size  int
	err   error
}

func (c chunk) full() bool { return c.size >= batchBytes || len(c.lines) >= batchLines }

// lineReader splits text at LF or CRLF, and drops a UTF-8 byte order mark.
type lineReader struct {
	in    *bufio.Reader
	count int
}

// next waits for one line, and adds those that need no further waiting.
func (r *lineReader) next() (c chunk) {
	for {
		line, err := r.line()
		if line != nil {
			c.lines = append(c.lines, line)
			c.size += len(line)
		}
		c.err = err
		buffered, _ := r.in.Peek(r.in.Buffered())
		if err != nil || c.full() || bytes.IndexByte(buffered, '\n') < 0 {
			return c
		}
	}
}

// line returns nil if there is no further line. The last line needs no
// newline, and may come together with io.EOF.
func (r *lineReader) line() ([]byte, error) {
	const bom, crlf = "\xef\xbb\xbf", "\r\n"
	r.count++
	var line []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) <= maxPayload+len(bom+crlf) {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		line = append(line, part...)
	}
	if r.count == 1 {
		if bytes.HasPrefix(line, []byte("\xff\xfe")) || bytes.HasPrefix(line, []byte("\xfe\xff")) {
			return nil, errors.New("the input is UTF-16, which cannot be split into lines: save it as UTF-8")
		}
		line = bytes.TrimPrefix(line, []byte(bom))
	}
	ended := err == nil
	if ended {
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
	}
	switch {
	case len(line) > maxPayload:
		return nil, fmt.Errorf("line %d is too large: the limit is 16 MiB, so split it", r.count)
	case ended, errors.Is(err, io.EOF) && len(line) > 0:
		return line, err
	default:
		return nil, err
	}
}
