//! A whole agent, made of the four blocks.

use super::meet::Meet;
use super::needs::{Need, Needs};
use super::plan::{DayPlan, PlanItem};
use super::travel::Travel;
use crate::agent::SimAgent;
use crate::block::Block;
use crate::chat::Chat;
use crate::error::Result;
use crate::turn::Turn;
use crate::values::Values;

/// A citizen who follows a day's plan, meets a need that presses when the plan says `rest`, and
/// talks to others. Its state is the blocks' context, with `activity` and `destination`.
///
/// Replace a field to mix rules and a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Townsperson {
    /// What it lacks.
    pub needs: Needs,
    /// What it means to do.
    pub plan: DayPlan,
    /// Where it goes for that.
    pub travel: Travel,
    /// What it says there.
    pub meet: Meet,
}

impl Townsperson {
    /// Each block follows its rule.
    pub fn by_rule() -> Self {
        let (needs, plan) = (Needs::by_rule(), DayPlan::by_rule());
        Self { needs, plan, travel: Travel::by_rule(), meet: Meet::by_rule() }
    }

    /// Each block asks the default model.
    pub fn by_model() -> Self {
        let (needs, plan) = (Needs::by_model(), DayPlan::by_model());
        Self { needs, plan, travel: Travel::by_model(), meet: Meet::by_model() }
    }
}

impl SimAgent for Townsperson {
    type State = Values;

    fn description(&self) -> String {
        "A citizen of a town, with needs, a plan for each day, trips and meetings".into()
    }

    fn init_description(&self) -> String {
        "Its profile has `home` and may have `work`, each the name of a place in the town.".into()
    }

    async fn forward(&self, context: &mut Values, turn: &mut Turn<'_>) -> Result<()> {
        let need = self.needs.call(context, turn).await?.pressing;
        let planned = self.plan.call(context, turn).await?;
        let item = match need.filter(|_| planned.activity == "rest") {
            None => planned,
            Some(Need::Food) => PlanItem::new(0.0, "eat", "home"),
            Some(Need::Sleep) => PlanItem::new(0.0, "sleep", "home"),
            Some(Need::Company) => PlanItem::new(0.0, "socialize", planned.destination),
        };
        *context = Values::of(item)?;
        if self.travel.call(context, turn).await? {
            self.meet.call(context, turn).await.map(drop)
        } else {
            context.set("activity", "travel")
        }
    }

    async fn do_chat(&self, _: &mut Values, chat: &Chat, turn: &mut Turn<'_>) -> Result<String> {
        let sender = chat.sender().map_or_else(|| "The host".into(), |id| format!("Agent {id}"));
        turn.remember(chat.message_type(), format!("{sender} said: {}", chat.content()))?;
        Ok(String::new())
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
