//! Several brokers as one cluster.

mod failover;
