//! Runs the examples in the README and the manual as doctests.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[doc = include_str!("../docs/durability.md")]
struct Durability;

#[doc = include_str!("../docs/cluster.md")]
struct Cluster;

#[doc = include_str!("../docs/postgres.md")]
struct Postgres;

#[doc = include_str!("../docs/nats.md")]
struct Nats;

#[doc = include_str!("../docs/operations.md")]
struct Operations;
