// Package check ends a program that gets a wrong result.
package check

import (
	"fmt"
	"log"
	"reflect"
	"time"
)

func init() {
	log.SetFlags(log.Lshortfile)
}

func fail(message string) {
	log.Output(3, message)
	log.Fatal("failed")
}

// OK fails on an error.
func OK(err error) {
	if err != nil {
		fail(err.Error())
	}
}

// Must returns the value of a call that has to succeed.
func Must[T any](value T, err error) T {
	if err != nil {
		fail(err.Error())
	}
	return value
}

// Equal fails unless got is want.
func Equal[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		fail(fmt.Sprintf("got %v, want %v", got, want))
	}
}

// Eventually asks until it gets want, since nodes learn of a change one after another.
func Eventually[T any](want T, ask func() (T, error)) {
	deadline := time.Now().Add(time.Minute)
	for {
		got, err := ask()
		if err == nil && reflect.DeepEqual(got, want) {
			return
		}
		if time.Now().After(deadline) {
			fail(fmt.Sprintf("got %v and the error %v, want %v", got, err, want))
		}
		time.Sleep(20 * time.Millisecond)
	}
}
