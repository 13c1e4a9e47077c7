//! An intervention that does what its entry in the scenario says.

use agentbus::{BoxError, Delivery, Intervention, Payload, Verdict, async_trait};

use crate::journal::Journal;
use crate::message::{AnyMessage, Counters, contents};
use crate::scenario::{Decision, Hook, InterventionSpec};

type Decided = Result<Verdict, BoxError>;

pub(crate) struct ScriptedIntervention {
    pub(crate) index: usize,
    pub(crate) spec: InterventionSpec,
    pub(crate) fail_fast: bool,
    pub(crate) journal: Journal,
}

impl ScriptedIntervention {
    fn intercept(&self, hook: Hook, payload: &mut Payload, delivery: &Delivery) -> Decided {
        if hook != self.spec.hook {
            return Ok(Verdict::Pass);
        }
        let message = contents(payload);
        self.journal.intercepted(self.index, message.as_deref(), delivery);
        if !self.spec.when.holds(message.as_deref(), delivery.sender()) {
            return Ok(Verdict::Pass);
        }
        match (self.spec.decision, message) {
            (Decision::Pass, _) | (Decision::Modify, None) => Ok(Verdict::Pass),
            (Decision::Modify, Some(message)) => {
                let edited = self.spec.message.apply(message, &Counters::new());
                *message = AnyMessage { kind: message.kind, ..edited };
                Ok(Verdict::Pass)
            }
            (Decision::Drop, _) => Ok(Verdict::Drop),
            // AutoGen only logs a failing publish hook and discards the message, even with
            // `fail_fast`. Here that is a failure like any other, which would stop the runtime.
            (Decision::Fail, _) if hook == Hook::Publish && self.fail_fast => Ok(Verdict::Drop),
            (Decision::Fail, _) => Err("the scenario fails this intervention".into()),
        }
    }
}

#[async_trait]
impl Intervention for ScriptedIntervention {
    async fn on_send(&self, message: &mut Payload, delivery: &Delivery) -> Decided {
        self.intercept(Hook::Send, message, delivery)
    }

    async fn on_publish(&self, message: &mut Payload, delivery: &Delivery) -> Decided {
        self.intercept(Hook::Publish, message, delivery)
    }

    async fn on_response(&self, reply: &mut Payload, delivery: &Delivery) -> Decided {
        self.intercept(Hook::Response, reply, delivery)
    }
}
