//! The block that plans a day, and follows the plan.

use std::fmt;
use std::sync::Arc;

use agentbus_llm::OutputFormat;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::block::Block;
use crate::error::{Error, Result};
use crate::respond::in_character;
use crate::survey::object;
use crate::time::DAY;
use crate::turn::Turn;
use crate::values::Values;

const MAX_ITEMS: usize = 100;
const ACTIVITIES: [&str; 6] = ["sleep", "eat", "work", "shop", "socialize", "rest"];

/// One part of a day, which lasts until the next begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanItem {
    /// When one leaves for it, in seconds since midnight.
    pub start: u32,
    /// What one does. The other blocks know `sleep`, `eat`, `socialize` and `rest`.
    pub activity: String,
    /// Where, as [`Travel`](super::Travel) takes it.
    pub destination: String,
}

impl PlanItem {
    /// An item that starts at this hour of the day, such as 7.5 for half past seven.
    pub fn new(hour: f64, activity: impl Into<String>, destination: impl Into<String>) -> Self {
        let start = ((hour * 3600.0) as u32).min(DAY as u32 - 1);
        Self { start, activity: activity.into(), destination: destination.into() }
    }
}

/// What [`DayPlan`] keeps for an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    day: Option<u64>,
    /// The items that are not over, in order.
    items: Vec<PlanItem>,
}

type Rule = dyn Fn(&mut Turn<'_>) -> Result<Vec<PlanItem>> + Send + Sync;

/// Makes a plan of 1 to 100 items in an agent's first step of each day. It gives the last item
/// that starts before the step ends. Until the first, one sleeps at home.
#[derive(Clone)]
pub struct DayPlan(Option<Arc<Rule>>);

impl DayPlan {
    /// One who has `work` leaves for it around 07:45 and ends it around 17:00, and another goes to
    /// a shop. Some eat out at noon, and some go out in the evening.
    pub fn by_rule() -> Self {
        Self::with_rule(usual_day)
    }

    /// Plans by a function of your own.
    pub fn with_rule(
        rule: impl Fn(&mut Turn<'_>) -> Result<Vec<PlanItem>> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(rule)))
    }

    /// Asks the default model, which chooses among the kinds of place. If it fails, so does the
    /// turn, and it is asked again in the next.
    pub fn by_model() -> Self {
        Self(None)
    }
}

impl Block for DayPlan {
    type Context = Plan;
    type Output = PlanItem;

    fn name(&self) -> &str {
        "day_plan"
    }

    fn description(&self) -> &str {
        "Plans the day, and says what is next"
    }

    async fn forward(&self, plan: &mut Plan, _: &Values, turn: &mut Turn<'_>) -> Result<PlanItem> {
        let now = turn.time();
        if plan.day != Some(now.day()) {
            let mut items = match &self.0 {
                Some(rule) => rule(turn)?,
                None => Box::pin(ask(turn)).await?,
            };
            if !(1..=MAX_ITEMS).contains(&items.len()) {
                return Err(Error::invalid(format!("a plan has 1 to {MAX_ITEMS} items")));
            }
            items.sort_by_key(|item| item.start);
            *plan = Plan { day: Some(now.day()), items };
        }
        let end = u64::from(now.second_of_day()) + turn.tick();
        let begun = plan.items.partition_point(|item| u64::from(item.start) < end);
        plan.items.drain(..begun.saturating_sub(1));
        let current = plan.items.first().filter(|_| begun > 0).cloned();
        Ok(current.unwrap_or_else(|| PlanItem::new(0.0, "sleep", "home")))
    }
}

fn usual_day(turn: &mut Turn<'_>) -> Result<Vec<PlanItem>> {
    let (town, works) = (turn.toolbox().environment().town()?, turn.status().get("work").is_some());
    let or = |kind, other| if town.kinds().any(|it| it == kind) { kind } else { other };
    let random = turn.random();
    // The sum of two draws makes the middle the most likely.
    let mut around = |hour: f64, spread: f64| hour + (random.unit() + random.unit() - 1.0) * spread;
    let [leaves, lunch, ends, errand, bed] =
        [(7.75, 1.5), (12.25, 0.75), (17.0, 1.75), (11.5, 3.0), (22.5, 1.0)]
            .map(|it| around(it.0, it.1));
    let (eats_out, goes_out) = (random.chance(0.25), random.chance(0.3));
    let mut day = vec![(leaves - 0.75, "eat", "home")];
    if works {
        let canteen = if eats_out { or("food", "work") } else { "work" };
        day.extend([
            (leaves, "work", "work"),
            (lunch, "eat", canteen),
            (lunch + 0.75, "work", "work"),
        ]);
    } else {
        let shop = or("shop", "home");
        day.extend([(leaves, "rest", "home"), (errand.max(leaves), "shop", shop)]);
        day.push((errand.max(leaves) + 1.0, "rest", "home"));
    }
    let home = if goes_out { ends + 2.0 } else { ends };
    day.extend(goes_out.then(|| (ends, "socialize", or("leisure", "home"))));
    day.extend([(home, "eat", "home"), (home + 1.25, "rest", "home")]);
    day.push((bed.max(home + 1.5), "sleep", "home"));
    Ok(day
        .into_iter()
        .map(|(hour, activity, place)| PlanItem::new(hour, activity, place))
        .collect())
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Answer {
    plan: Vec<Item>,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Item {
    hour: f64,
    activity: String,
    place: String,
}

async fn ask(turn: &mut Turn<'_>) -> Result<Vec<PlanItem>> {
    let town = turn.toolbox().environment().town()?;
    let own = ["home", "work"];
    let has = own.into_iter().filter(|key| turn.status().get(key).is_some());
    let places: Vec<_> = has.chain(town.kinds().filter(|kind| !own.contains(kind))).collect();
    let fields = [
        ("hour", json!({"type": "number", "minimum": 0, "maximum": 24})),
        ("activity", json!({"type": "string", "enum": ACTIVITIES})),
        ("place", json!({"type": "string", "enum": places})),
    ];
    let item = object(fields.into_iter().map(|(key, schema)| (key.to_owned(), schema)).collect());
    let list = json!({"type": "array", "items": item, "minItems": 1, "maxItems": MAX_ITEMS});
    let schema = object([("plan".to_owned(), list)].into_iter().collect());
    let request = in_character("plan for today", turn).await?.user(format!(
        "It is {}. Plan your day. For each activity, give the hour at which you leave for it, such \
         as 7.5 for half past seven. Answer with only JSON that follows this schema: {schema}",
        turn.time()
    ));
    let Answer { plan } =
        turn.structured(&request.format(OutputFormat::JsonSchema(schema))).await?;
    Ok(plan.into_iter().map(|it| PlanItem::new(it.hour, it.activity, it.place)).collect())
}

impl fmt::Debug for DayPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "DayPlan(by rule)" } else { "DayPlan(by model)" })
    }
}
