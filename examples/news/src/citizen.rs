//! The citizen that calls the three blocks.

use std::sync::Arc;

use agentbus_sim::{
    Attribute, Block, Blocks, Profile, Result, SimAgent, Turn, ValueType, Values, json,
};
use serde_json::Value;

use crate::analyzer::Analyzer;
use crate::collector::Collector;
use crate::distributor::Distributor;
use crate::source::Item;

/// A [`NewsCitizen`]'s settings.
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    /// The least simulated seconds between two cycles.
    pub collection_interval: u64,
    /// The least score of an item that is passed on.
    pub analysis_threshold: f64,
    /// How far it passes news, in metres.
    pub distribution_radius: f64,
}

impl Default for Parameters {
    fn default() -> Self {
        Self { collection_interval: 300, analysis_threshold: 0.7, distribution_radius: 1000.0 }
    }
}

/// Collects, analyzes and distributes news. Its state holds the blocks' latest outputs.
pub struct NewsCitizen {
    parameters: Parameters,
    blocks: Blocks,
    collector: Arc<Collector>,
    analyzer: Arc<Analyzer>,
    distributor: Arc<Distributor>,
}

impl NewsCitizen {
    /// A citizen with these blocks.
    pub fn new(
        parameters: Parameters,
        collector: Collector,
        analyzer: Analyzer,
        distributor: Distributor,
    ) -> Result<Self> {
        let mut blocks = Blocks::new();
        let (collector, analyzer) = (blocks.add(collector)?, blocks.add(analyzer)?);
        Ok(Self { parameters, collector, analyzer, distributor: blocks.add(distributor)?, blocks })
    }
}

impl SimAgent for NewsCitizen {
    type State = Values;

    fn attributes(&self) -> Vec<Attribute> {
        vec![
            Attribute::new("news_collection_count", ValueType::Integer, 0),
            Attribute::new("last_news_collection", ValueType::Text, Value::Null),
            Attribute::new("distribution_success_rate", ValueType::Number, 0.0),
        ]
    }

    fn blocks(&self) -> Option<&Blocks> {
        Some(&self.blocks)
    }

    fn init(&self, _: &Profile) -> Result<Values> {
        Values::of(json!({
            "importance_threshold": self.parameters.analysis_threshold,
            "distribution_radius": self.parameters.distribution_radius,
        }))
    }

    async fn forward(&self, context: &mut Values, turn: &mut Turn<'_>) -> Result<()> {
        let time = turn.time();
        let now = time.day() * 86_400 + u64::from(time.second_of_day());
        if now < context.get_as("next_collection")?.unwrap_or(0) {
            return Ok(());
        }
        // Each cycle starts afresh, as merging would keep the scores of earlier ones.
        let mut cycle = self.init(turn.status().profile())?;
        cycle |= self.collector.call(&cycle, turn).await?;
        cycle |= self.analyzer.call(&cycle, turn).await?;
        cycle |= self.distributor.call(&cycle, turn).await?;
        cycle.set("next_collection", now.saturating_add(self.parameters.collection_interval))?;
        *context = cycle;

        let collected = context.get_as::<Vec<Item>>("collected_news")?.unwrap_or_default().len();
        let attempts: u32 = context.get_as("attempts")?.unwrap_or(0);
        let audience: u32 = context.get_as("audience_reached")?.unwrap_or(0);
        let status = turn.status_mut();
        let count = status.require::<usize>("news_collection_count")? + collected;
        status.set("news_collection_count", count)?;
        status.set("last_news_collection", time.to_string())?;
        if attempts > 0 {
            status.set("distribution_success_rate", f64::from(audience) / f64::from(attempts))?;
        }
        let cycle =
            format!("Collected {collected} items; {attempts} attempts reached {audience} people");
        turn.remember("news_cycle", cycle).map(drop)
    }

    async fn react_to_intervention(
        &self,
        _: &mut Values,
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        turn.remember("intervention", text).map(drop)
    }
}
