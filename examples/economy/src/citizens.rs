//! The citizens: who they are, and the rule by which they decide when there is no model.

use std::collections::BTreeSet;
use std::path::Path;

use agentbus_sim::economy::Propensities;
use agentbus_sim::{Error, Profile, Random, Result, Situation, json};

const COLUMNS: [&str; 7] = ["name", "background_story", "wage", "balance", "employer", "x", "y"];

/// Made-up people, with wages from 10 to 50 an hour, most of them toward the low end.
pub(crate) fn sample(count: u64, seed: u64) -> Result<Vec<Profile>> {
    let mut random = Random::new(seed);
    let person = |id| {
        let wage = (1000.0 * 5_f64.powf(random.unit() * random.unit())).round() / 100.0;
        let (x, y) = (random.below(10_000), random.below(10_000));
        Profile::with_fields(
            id,
            json!({"name": format!("Sample {id}"), "wage": wage, "x": x, "y": y}),
        )
    };
    (1..=count).map(person).collect()
}

/// Names the columns of a file that have no effect, and fails if all but `id` are such.
pub(crate) fn check_columns(people: &[Profile], file: &Path) -> Result<()> {
    let (mut any_used, mut unused) = (false, BTreeSet::new());
    for (column, _) in people.iter().flat_map(Profile::fields).filter(|it| it.0 != "agent_label") {
        match COLUMNS.contains(&column) {
            true => any_used = true,
            false => drop(unused.insert(column)),
        }
    }
    if unused.is_empty() {
        return Ok(());
    }
    let (file, unused, known) =
        (file.display(), Vec::from_iter(unused).join("`, `"), COLUMNS.join(", "));
    let text = format!("{file}: the economy does not use `{unused}`; it reads id, {known}");
    if !any_used {
        return Err(Error::other(text));
    }
    eprintln!("note: {text}");
    Ok(())
}

/// Works less the more it has saved. Spends most of what it expects to get and a little of its
/// savings, and less of those when interest is high.
pub(crate) fn decide(situation: &Situation, random: &mut Random) -> Propensities {
    let Situation { household, full_income, full_tax, interest_rate, .. } = situation;
    let (savings, full_pay) = (household.balance.units(), full_income.units() - full_tax.units());
    let months_saved = savings / full_pay.max(1.0);
    let work = (1.0 - months_saved / 60.0 + random.between(-0.1, 0.1)).clamp(0.2, 1.0);

    let expected = work * full_pay + household.benefits.units();
    let budget = 0.8 * expected + (0.06 - interest_rate / 2.0).max(0.01) * savings;
    let share = budget * random.between(0.9, 1.1) / (savings + work * full_income.units()).max(1.0);
    Propensities::new(work, share.clamp(0.0, 1.0))
}
