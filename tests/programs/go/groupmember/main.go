// One sarama consumer of topic t: groupmember HOST:PORT GROUP.
//
// It prints what group_member.py prints, starts at the oldest record and commits automatically.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
)

type member struct{}

func (member) Setup(session sarama.ConsumerGroupSession) error {
	words := []any{"holds"}
	for _, partition := range session.Claims()["t"] {
		words = append(words, partition)
	}
	fmt.Println(words...)
	return nil
}

func (member) Cleanup(sarama.ConsumerGroupSession) error {
	fmt.Println("holds")
	return nil
}

func (member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println("record", message.Partition, string(message.Value))
		session.MarkMessage(message, "")
	}
	return nil
}

func main() {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 100 * time.Millisecond
	config.Consumer.Group.Session.Timeout = 4 * time.Second
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	group, err := sarama.NewConsumerGroup(os.Args[1:2], os.Args[2], config)
	if err != nil {
		log.Fatal(err)
	}

	running, leave := context.WithCancel(context.Background())
	go func() {
		io.Copy(io.Discard, os.Stdin)
		leave()
	}()
	for running.Err() == nil {
		if err := group.Consume(running, []string{"t"}, member{}); err != nil {
			log.Print(err)
			time.Sleep(100 * time.Millisecond)
		}
	}
	group.Close()
}
