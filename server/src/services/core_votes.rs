//! Finds the core that gets most of one connection's produce requests, if that is another core.
//!
//! Only small requests count for a core. For them the hop between cores is much of the cost, while
//! large ones gain from being read and validated beside the core that stores them.

/// The lead at which a core wins for the first time. It doubles with each win, so a producer that
/// keeps changing its partition is seldom moved.
const LEAD_FIRST: u32 = 64;
const LEAD_MAX: u32 = 1 << 16;
/// What any other request takes from the lead. So a core needs more than four requests in five.
const PENALTY: u32 = 4;

pub(super) struct CoreVotes {
    candidate: usize,
    lead: u32,
    winning_lead: u32,
}

impl Default for CoreVotes {
    fn default() -> Self {
        Self { candidate: 0, lead: 0, winning_lead: LEAD_FIRST }
    }
}

impl CoreVotes {
    /// Counts a request. `core` is set if the request is small, and all for that other core.
    pub(super) fn count(&mut self, core: Option<usize>) {
        match core {
            Some(core) if core == self.candidate || self.lead == 0 => {
                (self.candidate, self.lead) = (core, self.lead.saturating_add(1));
            }
            _ => self.lead = self.lead.saturating_sub(PENALTY),
        }
    }

    /// The core that has won, if one has. The count then starts again.
    pub(super) fn take_winner(&mut self) -> Option<usize> {
        if self.lead < self.winning_lead {
            return None;
        }
        (self.lead, self.winning_lead) = (0, LEAD_MAX.min(2 * self.winning_lead));
        Some(self.candidate)
    }
}

#[test]
fn core_wins_only_with_most_requests_and_ever_more_seldom() {
    let wins = |core_of: fn(u32) -> Option<usize>| {
        let mut votes = CoreVotes::default();
        Vec::from_iter((0..1000).filter_map(|request| {
            votes.count(core_of(request));
            Some((request + 1, votes.take_winner()?))
        }))
    };
    assert_eq!(wins(|_| Some(3)), [(64, 3), (192, 3), (448, 3), (960, 3)]);
    assert_eq!(wins(|request| (request % 10 > 0).then_some(2))[0].1, 2);
    assert_eq!(wins(|request| (request % 4 > 0).then_some(2)), []);
    assert_eq!(wins(|request| Some(request as usize % 2)), []);
    assert_eq!(wins(|request| Some(request as usize / 100 % 2)), [(64, 0)]);
}
