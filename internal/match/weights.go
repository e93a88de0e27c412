package match

import "math/bits"

// Weights is a list of owners of consecutive buckets, in which each operation
// takes logarithmic time. It is a Fenwick tree: the item at position p, from 1,
// is the sum of the p & -p weights that end there.
type Weights []int64

// Append adds an owner of so many buckets, after all the others.
func (w *Weights) Append(weight int64) {
	p := len(*w) + 1
	*w = append(*w, weight+w.before(p-1)-w.before(p&(p-1)))
}

// Add changes the weight of the owner at index.
func (w Weights) Add(index int, change int64) {
	for p := index + 1; p <= len(w); p += p & -p {
		w[p-1] += change
	}
}

// Total returns the number of buckets.
func (w Weights) Total() int64 { return w.before(len(w)) }

func (w Weights) before(index int) (sum int64) {
	for p := index; p > 0; p &= p - 1 {
		sum += w[p-1]
	}
	return sum
}

// Owner returns the index of the owner of a bucket, which is less than the total.
func (w Weights) Owner(bucket int64) (index int) {
	for step := 1 << bits.Len(uint(len(w))); step > 0; step >>= 1 {
		if p := index + step; p <= len(w) && w[p-1] <= bucket {
			index, bucket = p, bucket-w[p-1]
		}
	}
	return index
}
