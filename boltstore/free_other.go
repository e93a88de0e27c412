//go:build !(linux || darwin || freebsd || dragonfly || windows)

package boltstore

import "math"

// freeSpace is unknown here, so there is no disk alarm.
func freeSpace(string) int64 { return math.MaxInt64 }
