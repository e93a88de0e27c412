package bus

// spares holds a few values for use again, under its owner's lock. That takes about an
// eighth off the time of a small event with several workers.
type spares[T any] []*T

// take returns a new value if it has none.
func (s *spares[T]) take() *T {
	last := len(*s) - 1
	if last < 0 {
		return new(T)
	}
	spare := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	return spare
}

// keep takes a value that is as good as new, and to which nothing else refers.
func (s *spares[T]) keep(value *T) {
	const most = 256
	if len(*s) < most {
		*s = append(*s, value)
	}
}
