//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};
use serde::Serialize;

/// Sees, backs up, repairs and erases the agents of a running service, or of a store.
#[derive(Parser)]
#[command(name = "agentbus", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// The address of the service's console, with or without its token
    #[arg(
        long,
        global = true,
        env = "AGENTBUS_ADMIN_URL",
        hide_env_values = true,
        help_heading = "Where"
    )]
    pub(crate) url: Option<String>,
    /// The service's admin token
    #[arg(
        long,
        global = true,
        env = "AGENTBUS_ADMIN_TOKEN",
        hide_env_values = true,
        help_heading = "Where"
    )]
    pub(crate) token: Option<String>,
    /// Work on a stopped SQLite file, or on a cluster's postgres:// or nats:// URL, and not through a service
    #[arg(long, global = true, value_name = "FILE_OR_URL", help_heading = "Where")]
    pub(crate) store: Option<String>,
    #[command(flatten)]
    pub(crate) cluster: Cluster,
    /// Print JSON. Of a list, that is one item on each line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Cluster {
    /// The cluster's schema on PostgreSQL, or its namespace on NATS
    #[arg(
        long,
        visible_alias = "schema",
        global = true,
        default_value = "agentbus",
        help_heading = "Where"
    )]
    pub(crate) namespace: String,
    /// The number of partitions that the cluster's workers have
    #[arg(long, global = true, default_value_t = 16, help_heading = "Where")]
    pub(crate) partitions: u16,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the workers, each type's figures, and the agents that are busy, with what they wait for. Then as `health`
    Status,
    /// Say whether the service is ready. If it is not, exit with 1
    Health,
    /// List agents
    Agents {
        /// A type, or a type, a `/` and the beginning of a key
        prefix: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show an agent's state, and what it is doing
    Show { agent: String },
    /// List the messages that wait for an agent
    Mail {
        agent: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// List an agent's stored replies, effects and requests
    Journal {
        agent: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// List all reminders, or an agent's
    Reminders {
        agent: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// List stored dead letters
    DeadLetters {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        limit: Limit,
    },
    /// List the latest requests, or those in which an agent had a part
    Requests {
        agent: Option<String>,
        /// Only those in which something has failed
        #[arg(long)]
        failed: bool,
    },
    /// Show all that one message has caused
    Request { agent: String, message_id: String },
    /// List the tool calls that wait for a person
    Approvals {
        #[command(flatten)]
        limit: Limit,
    },
    /// Let a tool call run
    Approve { agent: String, id: String },
    /// Refuse a tool call
    Refuse {
        agent: String,
        id: String,
        /// What the model is told
        #[arg(long)]
        reason: Option<String>,
    },
    /// Send dead letters again: one by its number, those that a filter picks, or all
    Requeue(Chosen),
    /// Remove dead letters: one by its number, those that a filter picks, or all
    Discard(Chosen),
    /// Cancel the handler that an agent is in
    Cancel {
        agent: String,
        /// Only if it has been busy for this long, as in `30s`
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "0s")]
        at_least: Duration,
    },
    /// Remove a reminder
    CancelReminder { id: String },
    /// Remove all that these agents have. That cannot be undone. If any had nothing, exit with 1
    Erase {
        #[arg(required = true)]
        agents: Vec<String>,
    },
    /// Write a backup to a new file, and check it
    Backup { archive: PathBuf },
    /// Check an archive, and say what it holds
    Verify { archive: PathBuf },
    /// Fill an empty store from an archive
    Restore {
        archive: PathBuf,
        /// A SQLite file, or a cluster's postgres:// or nats:// URL
        #[arg(long, value_name = "FILE_OR_URL")]
        to: String,
    },
}

#[derive(Args)]
pub(crate) struct Limit {
    /// The most to list. Zero lists all
    #[arg(long, default_value_t = 100)]
    pub(crate) limit: usize,
}

#[derive(Args, Serialize)]
#[group(id = "conditions", multiple = true)]
pub(crate) struct Filter {
    /// The one with this number
    number: Option<u64>,
    /// Those for or from this agent
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    agent: Option<String>,
    /// Those whose recipient's id begins so
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    prefix: Option<String>,
    /// Those with this wire name
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Those whose reason has this text in it
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
}

#[derive(Args)]
pub(crate) struct Chosen {
    #[command(flatten)]
    pub(crate) filter: Filter,
    /// All of them
    #[arg(long, required_unless_present = "conditions", conflicts_with = "conditions")]
    all: bool,
}
