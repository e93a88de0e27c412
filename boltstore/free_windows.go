package boltstore

import (
	"math"
	"syscall"
	"unsafe"
)

var getDiskFreeSpace = syscall.NewLazyDLL("kernel32.dll").NewProc("GetDiskFreeSpaceExW")

// freeSpace returns the largest number if the system does not say.
func freeSpace(dir string) (free int64) {
	name, err := syscall.UTF16PtrFromString(dir)
	if err != nil {
		return math.MaxInt64
	}
	if ok, _, _ := getDiskFreeSpace.Call(uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&free)), 0, 0); ok == 0 {
		return math.MaxInt64
	}
	return free
}
