// Goroutines that call malloc through cgo while their own stacks grow and move, and the collector runs.
package main

/*
#include <stdlib.h>
#include <string.h>
__attribute__((noinline)) void *from_go(int size) { return memset(malloc(size), 1, size); }
*/
import "C"

import (
	"fmt"
	"runtime"
)

func descend(depth int) int {
	var padding [200]int
	if padding[depth%200] = depth; depth > 0 {
		return descend(depth-1) + padding[depth%200] - depth
	}
	block := C.from_go(4321)
	defer C.free(block)
	total := 0
	for _, value := range C.GoBytes(block, 4321) {
		total += int(value)
	}
	return total
}

func main() {
	fmt.Println("ready")
	fmt.Scanln()
	results := make(chan int)
	for worker := 0; worker < 1000; worker++ {
		go func(depth int) { results <- descend(depth) }(worker % 300)
		if worker%100 == 0 {
			runtime.GC()
		}
	}
	total := 0
	for worker := 0; worker < 1000; worker++ {
		total += <-results
	}
	fmt.Println("total", total)
}
