package boltstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// bbolt trusts its pages. Given damaged ones it may loop, read outside the file,
// or panic on a goroutine of its own, where nobody can recover. So their
// structure, which is version 2 of its format, is checked here first.
const (
	headerSize  = 16 // of a page: id, kind, count, further pages
	elementSize = 16
	bucketSize  = 16 // root page and sequence; with root 0, the page itself follows
	metaSize    = 64

	branchPage    = 1
	leafPage      = 2
	metaPage      = 4
	bucketElement = 1
)

var native = binary.NativeEndian

type pages struct {
	file io.ReaderAt
	size uint64
	seen []bool
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// meta is what the newer of bbolt's two meta pages says.
type meta struct{ pageSize, root, count, commit uint64 }

// readMeta needs both meta pages to be whole. Finding the newer one damaged,
// bbolt would go back to the older, and forget a commit without a word.
func readMeta(file io.ReaderAt) (newest meta, err error) {
	for id := range uint64(2) {
		var page [headerSize + metaSize]byte
		_, err := file.ReadAt(page[:], int64(id*newest.pageSize))
		if errors.Is(err, io.EOF) {
			return meta{}, damaged("it is cut short")
		}
		if err != nil {
			return meta{}, err
		}
		m, sum := page[headerSize:], fnv.New64a()
		sum.Write(m[:metaSize-8])
		if sum.Sum64() != native.Uint64(m[metaSize-8:]) || native.Uint64(page[:]) != id || native.Uint16(page[8:]) != metaPage {
			return meta{}, damaged("page %d fails its checksum", id)
		}
		if commit := native.Uint64(m[48:]); commit >= newest.commit {
			newest = meta{pageSize: uint64(native.Uint32(m[8:])), root: native.Uint64(m[16:]), count: native.Uint64(m[40:]), commit: commit}
		}
	}
	return newest, nil
}

// checkHead is readMeta, and checks that the file has all the pages that it should.
func checkHead(file *os.File) (meta, error) {
	info, err := file.Stat()
	if err != nil {
		return meta{}, err
	}
	m, err := readMeta(file)
	if err == nil && m.count > uint64(info.Size())/m.pageSize {
		err = damaged("it is cut short")
	}
	return m, err
}

func checkPages(file *os.File) error {
	m, err := checkHead(file)
	if err != nil {
		return err
	}
	p := pages{file, m.pageSize, make([]bool, m.count)}
	return p.checkTree(m.root, bucketElement, nil, nil)
}

// read returns a page with those that continue it. None may be reached twice.
func (p *pages) read(id uint64) (page []byte, err error) {
	for next, last := id, id; next <= last; next++ {
		if next < 2 || next >= uint64(len(p.seen)) || p.seen[next] {
			return nil, damaged("page %d is out of place", next)
		}
		p.seen[next] = true
		page = append(page, make([]byte, p.size)...)
		if _, err := p.file.ReadAt(page[(next-id)*p.size:], int64(next*p.size)); err != nil {
			return nil, err
		}
		if last = id + uint64(native.Uint32(page[12:])); native.Uint64(page) != id {
			return nil, damaged("page %d is out of place", id)
		}
	}
	return page, nil
}

// checkTree checks that the keys under a page start with first and stay below
// limit, unless those are nil, and that its leaves hold that kind of element.
func (p *pages) checkTree(id uint64, kind uint32, first, limit []byte) error {
	page, err := p.read(id)
	if err != nil {
		return err
	}
	return p.checkPage(id, page, kind, first, limit)
}

func (p *pages) checkPage(id uint64, page []byte, kind uint32, first, limit []byte) (err error) {
	elements, ok := parse(page, kind)
	if !ok || first != nil && (len(elements) == 0 || !bytes.Equal(elements[0].key, first)) {
		return damaged("page %d is malformed", id)
	}
	for i, e := range elements {
		next := limit
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		switch {
		case next != nil && bytes.Compare(e.key, next) >= 0:
			err = damaged("page %d is out of order", id)
		case native.Uint16(page[8:]) == branchPage:
			err = p.checkTree(e.child, kind, e.key, next)
		case kind == bucketElement:
			err = p.checkBucket(id, e.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pages) checkBucket(id uint64, bucket []byte) error {
	switch {
	case len(bucket) >= bucketSize && native.Uint64(bucket) != 0:
		return p.checkTree(native.Uint64(bucket), 0, nil, nil)
	case len(bucket) < bucketSize+headerSize || native.Uint64(bucket[bucketSize:]) != 0 || native.Uint16(bucket[bucketSize+8:]) != leafPage:
		return damaged("page %d has a malformed bucket", id)
	}
	return p.checkPage(id, bucket[bucketSize:], 0, nil, nil)
}

type element struct {
	key, value []byte
	child      uint64
}

// parse reports false unless all the elements lie within the page.
func parse(page []byte, kind uint32) (elements []element, ok bool) {
	pageKind := native.Uint16(page[8:])
	elements = make([]element, native.Uint16(page[10:]))
	if headerSize+len(elements)*elementSize > len(page) {
		return nil, false
	}
	ok = pageKind == leafPage || pageKind == branchPage && len(elements) > 0
	for i := range elements {
		e, rest := &elements[i], page[headerSize+i*elementSize:]
		word := func(n int) uint64 { return uint64(native.Uint32(rest[4*n:])) }
		start, keySize, valueSize := word(1), word(2), word(3)
		if pageKind == branchPage {
			start, keySize, valueSize, e.child = word(0), word(1), 0, native.Uint64(rest[8:])
		} else if word(0) != uint64(kind) {
			return nil, false
		}
		if keySize == 0 || start+keySize+valueSize > uint64(len(rest)) {
			return nil, false
		}
		e.key, e.value = rest[start:][:keySize], rest[start+keySize:][:valueSize]
	}
	return elements, ok
}
