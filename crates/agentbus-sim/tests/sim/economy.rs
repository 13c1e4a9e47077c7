//! The roles and the ledger.

use agentbus_llm::Scripted;
use agentbus_sim::economy::{
    BANK, Economy, FIRST_FIRM, GOVERNMENT, Money, Propensities, TaxPolicy,
};
use agentbus_sim::{
    Activity, Citizen, ErrorKind, Institution, Profile, Result, SimAgent, Simulation, Turn, World,
    json,
};
use serde_json::Value;

use crate::support::{assert_fails, builder, doing, profile, run, scripted, society};

const TREASURY: u64 = 100_000_000_000_000;

fn monthly() -> World {
    World::new().tick(Economy::PERIOD)
}

/// Citizens with these profiles and the ids from 1, after one period.
async fn after_a_period(agent: impl SimAgent, economy: Economy, people: &[Value]) -> Simulation {
    let people = (1..).zip(people).map(|(id, fields)| profile(id, fields.clone()));
    let town = builder(monthly()).agents("citizen", agent, people).economy(economy);
    let mut simulation = town.start().await.unwrap();
    run(&mut simulation, 1).await;
    simulation
}

fn cents(simulation: &Simulation, id: u64) -> u64 {
    simulation.ledger().unwrap().balance(id).unwrap().cents()
}

#[tokio::test]
async fn a_citizen_works_then_buys_whole_units_then_pays_tax_then_earns_interest() {
    let simulation = after_a_period(Citizen::fixed(0.5, 0.01), Economy::new(), &[json!({})]).await;
    let ledger = simulation.ledger().unwrap();
    let household = ledger.household(1).unwrap();
    // 84 hours at 20; a budget of 316.80 buys 15 units at 20; a quarter percent on 31,194.86.
    let figures = [household.income, household.spent, household.tax, household.balance];
    assert_eq!(figures.map(|it| it.to_string()), ["1680.00", "300.00", "185.14", "31272.85"]);
    assert_eq!(ledger.firm(FIRST_FIRM).unwrap().inventory, 84 - 15);
    let others = [FIRST_FIRM, GOVERNMENT, BANK].map(|id| cents(&simulation, id));
    assert_eq!(others, [TREASURY - 138_000, TREASURY + 18_514, TREASURY - 7799]);
}

#[tokio::test]
async fn hours_are_rounded_down_over_all_employees() {
    let simulation =
        after_a_period(Citizen::fixed(0.1, 0.0), Economy::new(), &vec![json!({}); 3]).await;
    assert_eq!(simulation.ledger().unwrap().firm(FIRST_FIRM).unwrap().inventory, 50);
}

#[tokio::test]
async fn a_budget_is_split_among_firms_by_the_softmax_of_their_prices() {
    let people = [json!({"wage": 10, "balance": 8320}), json!({"wage": 110, "balance": 0})];
    let rule = Citizen::by_rule(|situation, _| {
        Propensities::new(1.0, if situation.household.wage.cents() == 1000 { 0.1 } else { 0.0 })
    });
    let simulation = after_a_period(rule, Economy::new().firms(2), &people).await;
    // Of 1,000, 731.06 go to the price of 10, and 268.94 to that of 110.
    let left =
        [0, 1].map(|at| simulation.ledger().unwrap().firm(FIRST_FIRM + at).unwrap().inventory);
    assert_eq!(left, [168 - 73, 168 - 2]);
}

#[tokio::test]
async fn scarce_goods_go_to_the_lowest_ids_and_unmet_demand_raises_the_price_and_wages() {
    let people = [json!({}), json!({})];
    let simulation = after_a_period(Citizen::fixed(0.5, 1.0), Economy::new(), &people).await;
    let ledger = simulation.ledger().unwrap();
    let [first, second] = [1, 2].map(|id| ledger.household(id).unwrap());
    assert_eq!((first.spent.cents(), second.spent.cents()), (168 * 2000, 0));
    // Demand was 3,168 and supply 168, so r is 0.947.
    let firm = ledger.firm(FIRST_FIRM).unwrap();
    assert!(
        [firm.price, first.wage].iter().all(|it| (2001..=2095).contains(&it.cents())),
        "{firm:?}"
    );
    assert_ne!(firm.price, first.wage, "they have separate draws");
    assert_eq!((firm.demand, firm.sales, firm.inventory), (0, 0, 0));
}

#[tokio::test]
async fn a_price_starts_at_the_mean_wage_and_stays_with_no_demand_and_no_supply() {
    let people = [json!({"wage": 10}), json!({"wage": 15})];
    let simulation = after_a_period(Citizen::fixed(0.0, 0.0), Economy::new(), &people).await;
    let firm = simulation.ledger().unwrap().firm(FIRST_FIRM).unwrap();
    assert_eq!((firm.price.cents(), &*firm.employees), (1250, &[1, 2][..]));
}

#[tokio::test]
async fn unsold_goods_lower_the_price_and_wages_down_to_one() {
    let people = [json!({"wage": 1.2})];
    let mut simulation = after_a_period(Citizen::fixed(1.0, 0.0), Economy::new(), &people).await;
    run(&mut simulation, 30).await;
    let ledger = simulation.ledger().unwrap();
    assert_eq!([ledger.mean_price(), ledger.household(1).unwrap().wage], [Money::from_units(1); 2]);
}

#[tokio::test]
async fn the_model_sees_the_situation_and_an_invalid_choice_is_reported_and_keeps_the_last() {
    let invalid =
        |script: Scripted| (0..3).fold(script, |it, _| it.say(r#"{"work": 2, "consumption": 0}"#));
    let script = invalid(invalid(Scripted::new()).say(r#"{"work": 0.25, "consumption": 0.5}"#));
    let town = society(scripted(&script).tick(Economy::PERIOD), Citizen::by_model(), 1);
    let mut simulation = town.economy(Economy::new()).start().await.unwrap();
    for (work, consumption, failed) in [(0.0, 0.0, 1), (0.25, 0.5, 0), (0.25, 0.5, 1)] {
        let it = simulation.step().await.unwrap();
        assert_eq!((it.model_turns, it.failed_model_turns, it.failure_count), (1, failed, failed));
        let household = simulation.ledger().unwrap().household(1).unwrap();
        assert_eq!(household.propensities, Propensities::new(work, consumption));
    }
    let prompt = script.requests()[0].messages[1].text().into_owned();
    for part in ["wage is 20.00", "388.37 is tax", "costs 20.00", "saved 30000.00", "3.00%"] {
        assert!(prompt.contains(part), "{part} is not in {prompt}");
    }
}

#[test]
fn tax_is_marginal_and_an_income_of_a_thousand_owes_103_54() {
    let tax = |units| TaxPolicy::default().tax_on(Money::from_units(units)).to_string();
    assert_eq!([0, 800, 1000, 50_000].map(tax), ["0.00", "80.00", "103.54", "15535.58"]);
    let steep = TaxPolicy::default().brackets([(Money::ZERO, 1.5)]);
    assert_fails(steep, ErrorKind::Invalid, "not between 0 and 1");
}

#[tokio::test]
async fn redistribution_and_a_basic_income_are_paid_only_when_set() {
    let people = [json!({}), json!({"employer": 0})];
    let policy = TaxPolicy::default;
    for (policy, benefits) in [
        (policy(), 0),
        (policy().redistribute(true), 18_514 / 2),
        (policy().basic_income(Money::from_units(500)), 50_000),
    ] {
        let economy = Economy::new().tax_policy(policy);
        let simulation = after_a_period(Citizen::fixed(0.5, 0.0), economy, &people).await;
        assert_eq!(simulation.ledger().unwrap().household(2).unwrap().benefits.cents(), benefits);
        assert_eq!(cents(&simulation, GOVERNMENT), TREASURY + 18_514 - 2 * benefits);
    }
}

#[tokio::test]
async fn the_bank_pays_a_twelfth_of_the_rate_once_in_thirty_days() {
    let town = society(World::new().tick(86_400), Citizen::fixed(0.0, 0.0), 1);
    let mut simulation = town.economy(Economy::new()).start().await.unwrap();
    for (days, balance) in [(29, 3_000_000), (1, 3_007_500), (29, 3_007_500), (1, 3_015_019)] {
        run(&mut simulation, days).await;
        assert_eq!(cents(&simulation, 1), balance);
    }
}

#[tokio::test]
async fn the_bureau_records_each_period_and_sets_the_rate_from_two_complete_years() {
    // Goods are scarce in the first, so prices rise, and go unsold in the second.
    for (consumption, rises) in [(0.9, true), (0.0, false)] {
        let citizen = Citizen::fixed(0.25, consumption);
        let mut simulation = after_a_period(citizen, Economy::new(), &[json!({})]).await;
        run(&mut simulation, 29).await;
        let periods = simulation.ledger().unwrap().statistics();
        let (first, sold) = (periods[0], if rises { 42 } else { 0 });
        let money = [first.mean_price, first.mean_income, first.mean_consumption].map(Money::cents);
        assert_eq!((first.mean_hours, money), (42.0, [2000, 84_000, sold * 2000]));
        assert_eq!(periods[5].real_gdp.cents(), sold * 2000);

        let year = |from: usize| {
            periods[from..from + 12].iter().map(|it| it.mean_price.units()).sum::<f64>()
        };
        let inflation = year(12) / year(0) - 1.0;
        let rate = if rises { 0.03 + 0.5 * (inflation - 0.02) } else { 0.0 };
        assert!(periods[..23].iter().all(|it| it.interest_rate == 0.03 && it.inflation.is_none()));
        assert!(
            periods[23..]
                .iter()
                .all(|it| it.interest_rate == rate && it.inflation == Some(inflation))
        );
    }
}

#[tokio::test]
async fn money_is_conserved_in_every_period() {
    for seed in 0..8 {
        let whim = Citizen::by_rule(|_, random| Propensities::new(random.unit(), random.unit()));
        let policy = TaxPolicy::default()
            .redistribute(seed % 2 == 0)
            .basic_income(Money::from_cents(seed * 3333));
        let town = society(monthly(), whim, 17).economy(Economy::new().firms(3).tax_policy(policy));
        let mut simulation = town.seed(seed).start().await.unwrap();
        for period in 0..40 {
            run(&mut simulation, 1).await;
            let total: u64 = simulation.agents().into_iter().map(|id| cents(&simulation, id)).sum();
            assert_eq!(total, 6 * TREASURY + 17 * 3_000_000, "seed {seed}");
            assert_eq!(
                simulation.ledger().unwrap().statistics()[period].total_money.cents(),
                total
            );
        }
    }
}

/// Charges agent 1 a fee.
struct Guild;

impl Institution for Guild {
    type State = ();

    async fn act(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        turn.toolbox().charge(1, Money::from_units(75))
    }
}

#[tokio::test]
async fn an_institution_of_ones_own_has_an_account_and_acts_in_each_period() {
    let town = || {
        society(monthly(), Citizen::fixed(0.0, 0.0), 1).institutions(
            "guild",
            Guild,
            [Profile::new(9)],
        )
    };
    let mut simulation = town().economy(Economy::new()).start().await.unwrap();
    run(&mut simulation, 2).await;
    assert_eq!([1, 9].map(|id| cents(&simulation, id)), [3_000_000, TREASURY + 15_000]);
    assert_fails(town().start().await, ErrorKind::Invalid, "`guild` needs an economy");
}

#[tokio::test]
async fn payments_settle_in_the_order_of_ids_and_one_that_is_not_covered_is_refused() {
    // Agent 2 can pass on what it gets from agent 1, which cannot count on agent 2's payment.
    let agent = doing(|_, turn| turn.toolbox().pay(3 - turn.id(), Money::from_units(40_000)));
    for (balances, refused) in [([40_000, 0], None), ([0, 40_000], Some(1))] {
        let people = [1, 2].map(|id| profile(id, json!({"balance": balances[id as usize - 1]})));
        let town = builder(World::new()).agents("citizen", agent.clone(), people);
        let mut simulation = town.economy(Economy::new()).start().await.unwrap();
        let outcome = simulation.step().await.unwrap();
        let failure = outcome.failures.first().map(|it| (it.agent, it.activity));
        assert_eq!(failure, refused.map(|agent| (agent, Activity::Payment)));
        assert_eq!([1, 2].map(|id| cents(&simulation, id)), [4_000_000, 0]);
    }
}
