// Prints each record of topic t, with franz-go: follow HOST:PORT,...
//
// At a line of input it starts over, and prints "again".
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"flushline/tests/check"
)

func main() {
	client := check.Must(kgo.NewClient(
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.ConsumeTopics("t"),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MetadataMinAge(100*time.Millisecond),
	))
	lines := make(chan struct{}, 1)
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- struct{}{}
		}
		os.Exit(0)
	}()
	for {
		if len(lines) > 0 {
			<-lines
			client.PurgeTopicsFromClient("t")
			client.AddConsumeTopics("t")
			fmt.Println("again")
		}
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		fetches := client.PollFetches(ctx)
		cancel()
		fetches.EachError(func(topic string, partition int32, err error) {
			if topic != "" {
				log.Print(partition, err)
			}
		})
		fetches.EachRecord(func(record *kgo.Record) {
			fmt.Println(record.Partition, record.Offset, string(record.Value))
		})
	}
}
