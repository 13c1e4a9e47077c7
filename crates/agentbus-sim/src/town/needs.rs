//! The block that keeps track of hunger, tiredness and loneliness.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::block::Block;
use crate::error::Result;
use crate::respond::in_character;
use crate::turn::Turn;
use crate::values::Values;

/// A need presses from the first of these levels until it has fallen to the second.
const PRESSING: f64 = 0.8;
const MET: f64 = 0.2;

/// What a citizen can lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Need {
    /// The activity `eat` meets it.
    Food,
    /// The activity `sleep` meets it.
    Sleep,
    /// The activity `socialize` meets it.
    Company,
}

/// What [`Needs`] keeps for an agent. Each level is from 0, for none, to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NeedLevels {
    /// The need for food.
    #[schemars(range(min = 0, max = 1))]
    pub hunger: f64,
    /// The need for sleep.
    #[schemars(range(min = 0, max = 1))]
    pub tiredness: f64,
    /// The need for company.
    #[schemars(range(min = 0, max = 1))]
    pub loneliness: f64,
    /// The need that has to be met first, if one presses.
    #[serde(default)]
    #[schemars(skip)]
    pub pressing: Option<Need>,
}

/// Moves an agent's needs on by one step of the `activity` in its context, and gives their levels.
/// A need presses from the level 0.8 until it has fallen to 0.2.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    asks_model: bool,
}

impl Needs {
    /// Hunger rises from 0 to 1 in 7 waking hours, tiredness in 20 and loneliness in 14. Eating
    /// meets the first in half an hour, sleep the second in 7 hours, and company the third in 1½.
    pub fn by_rule() -> Self {
        Self { asks_model: false }
    }

    /// Asks the default model for the levels, at most once in a simulated hour.
    pub fn by_model() -> Self {
        Self { asks_model: true }
    }
}

impl Block for Needs {
    type Context = NeedLevels;
    type Output = NeedLevels;

    fn name(&self) -> &str {
        "needs"
    }

    fn description(&self) -> &str {
        "Finds out how hungry, tired and lonely one is"
    }

    async fn forward(
        &self,
        levels: &mut NeedLevels,
        context: &Values,
        turn: &mut Turn<'_>,
    ) -> Result<NeedLevels> {
        let activity = context.get("activity").and_then(|it| it.as_str()).unwrap_or("rest");
        let mut new = *levels;
        if !self.asks_model {
            new = by_rule(new, activity, turn.tick() as f64 / 3600.0);
        } else if u64::from(turn.time().second_of_day() % 3600) < turn.tick() {
            new = Box::pin(ask(new, activity, turn)).await?;
        }
        let all = [
            (Need::Food, new.hunger),
            (Need::Sleep, new.tiredness),
            (Need::Company, new.loneliness),
        ];
        let unmet = all.iter().find(|(need, level)| levels.pressing == Some(*need) && *level > MET);
        let highest = all.iter().filter(|it| it.1 >= PRESSING).max_by(|a, b| a.1.total_cmp(&b.1));
        *levels = NeedLevels { pressing: unmet.or(highest).map(|(need, _)| *need), ..new };
        Ok(*levels)
    }
}

fn by_rule(levels: NeedLevels, activity: &str, hours: f64) -> NeedLevels {
    let [hunger, tiredness, loneliness] = match activity {
        "sleep" => [1.0 / 14.0, -1.0 / 7.0, 0.0],
        "eat" => [-2.0, 1.0 / 20.0, 1.0 / 14.0],
        "socialize" => [1.0 / 7.0, 1.0 / 20.0, -1.0 / 1.5],
        _ => [1.0 / 7.0, 1.0 / 20.0, 1.0 / 14.0],
    };
    let moved = |level: f64, per_hour: f64| (level + per_hour * hours).clamp(0.0, 1.0);
    NeedLevels {
        hunger: moved(levels.hunger, hunger),
        tiredness: moved(levels.tiredness, tiredness),
        loneliness: moved(levels.loneliness, loneliness),
        ..levels
    }
}

async fn ask(levels: NeedLevels, activity: &str, turn: &mut Turn<'_>) -> Result<NeedLevels> {
    let NeedLevels { hunger, tiredness, loneliness, .. } = levels;
    let request = in_character("eat sleep meeting", turn).await?.user(format!(
        "It is {}, and your activity has been: {activity}. When you were last asked, your hunger \
         was {hunger:.2}, your tiredness {tiredness:.2} and your loneliness {loneliness:.2}. Answer \
         with only a JSON object that has the three as they are now, each from 0 to 1.",
        turn.time().clock()
    ));
    turn.structured(&request).await
}
