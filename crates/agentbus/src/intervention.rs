//! Hooks that see, edit or drop messages in transit.

use async_trait::async_trait;

use crate::delivery::Delivery;
use crate::error::BoxError;
use crate::payload::Payload;

/// What an intervention decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The message goes on, with any edits, to the next intervention or its recipient.
    Pass,
    /// The message goes no further. A caller gets [`Dropped`](crate::ErrorKind::Dropped), and a
    /// told or published message becomes a dead letter.
    Drop,
}

/// Sees messages before they are routed, and replies before they are returned.
///
/// Interventions run in the order in which they were installed, and each sees the edits of those
/// before it. An edit must keep the payload's type. A hook that waits holds back only the same
/// sender's later messages. What a hook itself sends passes no interventions.
///
/// ```
/// use agentbus::{BoxError, Delivery, Intervention, Payload, Verdict, async_trait};
/// # struct Say(String);
///
/// struct Censor;
///
/// #[async_trait]
/// impl Intervention for Censor {
///     async fn on_send(&self, message: &mut Payload, _: &Delivery) -> Result<Verdict, BoxError> {
///         if let Some(Say(text)) = message.downcast_mut() {
///             *text = text.replace("secret", "***");
///         }
///         Ok(Verdict::Pass)
///     }
/// }
///
/// let runtime = agentbus::Runtime::builder().intervention(Censor).single_threaded();
/// ```
#[async_trait]
#[expect(unused_variables, reason = "the names are documentation")]
pub trait Intervention: Send + Sync + 'static {
    /// Sees each sent or told message.
    async fn on_send(
        &self,
        message: &mut Payload,
        delivery: &Delivery,
    ) -> Result<Verdict, BoxError> {
        Ok(Verdict::Pass)
    }

    /// Sees each publish once, even if nobody subscribes.
    async fn on_publish(
        &self,
        message: &mut Payload,
        delivery: &Delivery,
    ) -> Result<Verdict, BoxError> {
        Ok(Verdict::Pass)
    }

    /// Sees each successful reply. The replying agent is the sender.
    async fn on_response(
        &self,
        reply: &mut Payload,
        delivery: &Delivery,
    ) -> Result<Verdict, BoxError> {
        Ok(Verdict::Pass)
    }
}
