// Uses three nodes with franz-go and kadm, and checks each result: franz HOST:PORT,...
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"flushline/tests/check"
)

const (
	partitions = 3
	perCodec   = 60
)

var (
	ctx   = context.Background()
	seeds = kgo.SeedBrokers(strings.Split(os.Args[1], ",")...)
)

// values holds each partition's values, in order.
type values map[int32][]string

func (v values) count() (count int) {
	for _, list := range v {
		count += len(list)
	}
	return count
}

func connect(options ...kgo.Opt) *kgo.Client {
	return check.Must(kgo.NewClient(append(options, seeds)...))
}

func main() {
	admin := kadm.NewClient(connect())
	defer admin.Close()
	for _, topic := range []string{"in", "out"} {
		check.Must(admin.CreateTopic(ctx, partitions, 3, nil, topic))
	}
	_, err := admin.CreateTopic(ctx, partitions, 3, nil, "in")
	check.Equal(errors.Is(err, kerr.TopicAlreadyExists), true)

	sent := produce()
	check.Equal(consume("in", "readers", sent.count()), sent)
	copyExactlyOnce(sent.count())
	check.Equal(consume("out", "auditors", sent.count()), sent)
	administer(admin, sent)
	fmt.Println("passed")
}

// produce writes with each codec, and checks the offsets that are acknowledged.
func produce() values {
	sent := values{}
	codecs := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(),
		kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	for round, codec := range codecs {
		client := connect(kgo.ProducerBatchCompression(codec), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		var records []*kgo.Record
		for number := range int32(perCodec) {
			value := fmt.Sprintf("record %d of round %d", number, round)
			records = append(records, &kgo.Record{Topic: "in", Partition: number % partitions, Value: []byte(value)})
		}
		check.OK(client.ProduceSync(ctx, records...).FirstErr())
		for _, record := range records {
			check.Equal(int(record.Offset), len(sent[record.Partition]))
			sent[record.Partition] = append(sent[record.Partition], string(record.Value))
		}
		client.Close()
	}
	return sent
}

// consume reads count committed records in a group, and commits its offsets.
func consume(topic, group string, count int) values {
	client := connect(kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	read := values{}
	for read.count() < count {
		fetches := client.PollFetches(ctx)
		check.OK(fetches.Err())
		for _, record := range fetches.Records() {
			read[record.Partition] = append(read[record.Partition], string(record.Value))
		}
	}
	check.OK(client.CommitUncommittedOffsets(ctx))
	return read
}

// copyExactlyOnce copies "in" to "out" in transactions, and aborts every third.
func copyExactlyOnce(count int) {
	session := check.Must(kgo.NewGroupTransactSession(
		seeds, kgo.TransactionalID("copier"), kgo.ConsumerGroup("copiers"), kgo.ConsumeTopics("in"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.RecordPartitioner(kgo.ManualPartitioner()),
	))
	defer session.Close()
	for round := 0; count > 0; round++ {
		fetches := session.PollRecords(ctx, 70)
		check.OK(fetches.Err())
		check.OK(session.Begin())
		var copies []*kgo.Record
		for _, record := range fetches.Records() {
			copies = append(copies, &kgo.Record{Topic: "out", Partition: record.Partition, Value: record.Value})
		}
		check.OK(session.ProduceSync(ctx, copies...).FirstErr())
		if check.Must(session.End(ctx, kgo.TransactionEndTry(round%3 != 0))) {
			count -= len(copies)
		}
	}
}

func administer(admin *kadm.Client, sent values) {
	// A commit may be answered before its last marker is written.
	check.Eventually("CompleteCommit", func() (string, error) {
		described, err := admin.DescribeTransactions(ctx, "copier")
		return described["copier"].State, err
	})
	for _, group := range []string{"readers", "copiers"} {
		lag := check.Must(admin.Lag(ctx, group))[group]
		check.OK(lag.Error())
		check.Equal(len(lag.Lag["in"]), partitions)
		check.Equal(lag.Lag.Total(), 0)
	}
	check.Must(admin.DeleteGroup(ctx, "readers"))
	check.Equal(check.Must(admin.ListGroups(ctx)).Groups(), []string{"auditors", "copiers"})

	edit := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: "retention.ms", Value: kadm.StringPtr("9999999")}}
	check.OK(check.Must(admin.AlterTopicConfigs(ctx, edit, "in"))[0].Err)
	check.Eventually("9999999", func() (string, error) {
		described := check.Must(admin.DescribeTopicConfigs(ctx, "in"))[0]
		for _, setting := range described.Configs {
			if setting.Key == "retention.ms" {
				return setting.MaybeValue(), nil
			}
		}
		return "", described.Err
	})

	var cut kadm.Offsets
	cut.AddOffset("in", 0, 10, -1)
	check.OK(check.Must(admin.DeleteRecords(ctx, cut)).Error())
	check.Equal(check.Must(admin.ListStartOffsets(ctx, "in"))["in"][0].Offset, 10)
	check.Equal(int(check.Must(admin.ListEndOffsets(ctx, "in"))["in"][0].Offset), len(sent[0]))
	check.Equal(len(check.Must(admin.DescribeAllLogDirs(ctx, nil))), 3)

	check.OK(check.Must(admin.CreatePartitions(ctx, 2, "in")).Error())
	check.Must(admin.DeleteTopic(ctx, "out"))
	check.Eventually(map[string]int{"in": partitions + 2}, func() (map[string]int, error) {
		// A client remembers metadata for seconds.
		fresh := kadm.NewClient(connect())
		defer fresh.Close()
		topics, err := fresh.ListTopics(ctx)
		counts := map[string]int{}
		for name, topic := range topics {
			counts[name] = len(topic.Partitions)
		}
		return counts, err
	})
}
