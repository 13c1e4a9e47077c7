//! Acts on the frames that other workers send.

use std::sync::Arc;

use agentbus::Result;
use futures_util::future::join_all;

use crate::error::{not_hosted, unreadable};
use crate::idle;
use crate::ownership::Control;
use crate::post::{Batch, Frame, Question, Reply};
use crate::site::Site;
use crate::wire::{self, Envelope, WorkerId};

/// What cannot be read becomes a dead letter.
pub(crate) fn take_in(site: &Arc<Site>, control: &Arc<Control>, message: &[u8]) {
    let reject = |reason| site.link.reject(reason);
    let Ok(Batch { from, frames }) =
        wire::decode(message, "a message from a worker").map_err(reject)
    else {
        return;
    };
    let decode = |frame: &[u8]| wire::decode(frame, "a message from a worker");
    for frame in frames {
        let frame = match decode(&frame) {
            Ok(Frame::Part(part)) => site.parts.add(from, part).map(|whole| decode(&whole)),
            frame => Some(frame),
        };
        frame.map_or(Ok(()), |frame| act(site, control, from, frame?)).unwrap_or_else(reject);
    }
}

fn act(site: &Arc<Site>, control: &Arc<Control>, from: WorkerId, frame: Frame) -> Result<()> {
    let directory = &control.directory;
    let partition_for = |envelope: &Envelope| {
        let agent = envelope.recipient()?;
        let partition = directory.partition_of(agent.agent_type(), agent.key());
        partition.ok_or_else(|| not_hosted(agent.agent_type()))
    };
    match frame {
        Frame::Deliver(epoch, envelope) => {
            if let Some(envelope) = partition_for(&envelope)?.accept(epoch, envelope) {
                site.outbox.send(from, &Frame::Return(epoch, envelope));
            }
        }
        Frame::Return(epoch, envelope) => partition_for(&envelope)?.take_back(epoch, envelope),
        Frame::Fence(partition, epoch) => site.outbox.send(from, &Frame::Fenced(partition, epoch)),
        Frame::Fenced(id, epoch) => _ = directory.partition(&id).inspect(|it| it.fenced(epoch)),
        // The runtime has told its own listeners.
        Frame::Overhear(_) if from == site.me => {}
        Frame::Overhear(envelope) => site.node.overhear(&envelope.packet)?,
        Frame::Report(exchange, report) => site.calls.report(exchange, report),
        Frame::Signal(exchange, signal) => site.arrivals.signal((from, exchange), signal),
        Frame::Holding(exchanges) => {
            exchanges.into_iter().for_each(|it| site.calls.held_by(from, it))
        }
        Frame::Ask(number, question) => {
            let (answerer, control) = (site.clone(), control.clone());
            site.spawn(async move {
                let answer = match question {
                    Question::Seen(revision) => control
                        .until(|| control.position() >= revision)
                        .await
                        .then_some(Reply::Number(revision)),
                    Question::Idle => idle::mark(&answerer, &control).await.map(Reply::Number),
                    Question::Runtime(question) => {
                        answerer.node.answer(question).await.ok().map(Reply::Runtime)
                    }
                    Question::Pause(true) => {
                        let trim = async move {
                            _ = join_all(control.directory.shards().iter().map(|it| it.mail.trim()))
                                .await
                        };
                        answerer.pause.begin(2 * answerer.settings.lease, trim).await;
                        None
                    }
                    Question::Pause(false) => {
                        answerer.pause.end();
                        None
                    }
                };
                answerer.outbox.send(from, &Frame::Answer(number, answer));
            });
        }
        Frame::Answer(number, answer) => site.questions.answer(number, answer),
        Frame::Full(agent, is_full) => site.full_agents.set(agent, is_full),
        Frame::Part(_) => {
            return Err(unreadable("a message from a worker", "it has parts within parts"));
        }
    }
    Ok(())
}
