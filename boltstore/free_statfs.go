//go:build linux || darwin || freebsd || dragonfly

package boltstore

import (
	"math"
	"syscall"
)

// freeSpace returns the largest number if the system does not say.
func freeSpace(dir string) int64 {
	var s syscall.Statfs_t
	if syscall.Statfs(dir, &s) != nil || s.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(float64(s.Bavail)*float64(s.Bsize), 1<<62))
}
