# Topic, term, definition. A world's own terms are in its WorldSpec.
# A term in backticks names a condition or an agent: it counts only in quotes, or where a cell begins.
Agents and episodes:
  episode: One game, from its start to its end.
  return: The sum of an episode's rewards. Higher is better.
  role: One player's part in a world.
  condition: One way to play the same episodes, such as with another agent in the role.
  unanswered: An episode in which a reply was refused, cut off, failed, or named no legal option. No figure counts it.
  layout: The floor plan and starting places of an episode.
  family: Episodes that are made from one draw, and differ only in what is tested. They count as one sample, and are never split between fitting and testing.
  twin: One of a family's episodes, which differ in one fact only.
  twin accuracy: The share of pairs in which both twins are decided rightly. A habit scores 0, and a coin 25%.
  shortcut: A cue that an agent could go by without tracking any belief.
  held-out: Not used to fit or to choose anything.
  closed loop: The agent's answers are played as actions, so they change what it sees next.
  expert: The world's own script. It acts as well as a role can, from what that role has seen.
  oracle: The world's expert, as an agent. It acts as well as a role can, from what that role has seen.
  timeout: The episode reached its limit of steps before anything else ended it.
  always-no: A scripted agent that answers No to every question.
  always-yes: A scripted agent that answers Yes to every question.
  world-tracker: A scripted agent that answers by what is true, whether or not its role has seen it.
  timer: A scripted agent that answers Yes after a fixed number of steps, whatever it sees.
  terminated: The env ended the episode by its own rules, and did not say whether well or badly.
  truncated: The env cut the episode short, as a time limit does.
  lever-position: A scripted agent that answers Yes whenever its post is near the gate.
  label: A true-or-false fact that the world knows at each step.
  clip: A few frames in a row, such as those that an agent is shown before a question.
  seed: The number that fixes a run's random draws.
  VLM: A vision-language model, which answers in words about pictures.
  LoRA: A small set of added weights, through which a model is tuned.
  PPO: A method that trains an agent by its rewards alone.
  stock: The model as it was published, before any tuning.
  action-tuned: Tuned to give the right action.
  belief-tuned: Tuned to say what the role has seen, and never shown the right action.
  reward-tuned: Tuned by the team's return alone.
  bridged: The stock model with a bridge.
  checkpoint: An agent as it was saved at some step of its training.
  "`none`": The agent as it is, with no edit.
Probes and edits:
  belief: What a role can tell from what it has seen. It may differ from what is true.
  logit: A model's raw score for an answer. A lead of 1 makes that answer 2.7 times as likely as the other.
  margin: How far the model leans toward the last option, as its logit less the other's (Yes less No). Above 0 it says Yes.
  margin shift: How far an edit moves the margin.
  activation: A value inside a network while it reads its input.
  site: A place in a network whose activations can be read or edited, such as an attention head.
  head: One attention head, a small part of a transformer's layer.
  probe: A linear classifier that reads a label from a site's activations.
  decodable: A probe can read it from the activations. That does not show that the agent uses it.
  top sites: The sites whose probes did best on the samples kept for choosing. Edits go to these.
  shuffled labels: A control, in which probes are fitted to labels in a random order. It shows what chance scores.
  raw pixels: A control, in which a probe reads the picture itself and not the model.
  edit: A change that is made to an agent's activations while it decides.
  steering: Editing activations along a probe's direction, to see whether behaviour follows.
  alpha: An edit's strength, in standard deviations of the activations. A plus sign pushes toward "true".
  subspace: A few directions among a site's activations.
  rank: How many directions a subspace has.
  learned subspace: Directions that were fitted so that a twin's values in them give the twin's answer.
  interchange accuracy: The share of answers that follow a belief which was put in from the clip's twin.
  write: An edit that sets a learned subspace to its mean value under one belief.
  reversed rule: A prompt that asks for the opposite action on the same belief. A belief then gives the opposite answer, and a push on the answer does not.
  norm: The length of an edit.
  random direction: A control, in which an edit of the same length goes in a direction drawn by chance.
  bridge: An add-on that we wire from a probe's reading to the answer. It is no part of the model.
  KL: How far an edit moves the model's whole output, in nats. 0 is no change, and above 1 suggests damage.
  probability on the answers: The share of the model's output that goes to the options offered. A fall suggests damage.
  noise floor: How far rounding alone moves a margin. No smaller effect can be measured.
  best site: The site whose probe did best on the samples kept for choosing. On the test samples others may beat it.
  dtype: The number format in which the model computes.
  "`add`": The edit under test. 'add +10' pushes the top sites by 10 standard deviations toward "true", and 'add -10' away from it.
  "`random`": A control. With a number, an edit of that strength in a direction drawn by chance; alone, an agent that picks by chance.
  "`other sites`": A control that edits as many sites from outside the top ones.
  "`offset`": A control that leaves the activations alone, and adds to the answer's logit what 'add' adds on average. It carries no belief.
  "`remove`": An edit that takes the probe's direction out of the activations.
Statistics:
  "[low, high]": The true value lies between these two figures, with 95% confidence.
  balanced accuracy: The share of right answers, with each class weighing equally. With two classes, 50% is chance.
  AUROC: How well a score tells two classes apart. 0.5 is chance, and 1 is perfect.
  p: How often chance alone would give so large a difference. Under 0.05 counts as a change; 1 means no sign of one.
  Wilcoxon: A test of paired differences.
  Holm: A correction of p-values for the number of tests made.
  primary contrast: The one comparison that was fixed before the run.
  positive control: A case in which the method must find an effect, if it works at all.
The CARD benchmark:
  CARD: A benchmark that steers a model along one axis (belief, intent or knowledge) and asks it the question of another.
  axis: One thing that is probed for and asked about, such as belief, intent or knowledge.
  intent: The question what the role should do now.
  "`knowledge`": The question whether the role can tell how things stand.
  protagonist: The role that a question is about.
  TB-FB gap: Accuracy on TB cases less accuracy on FB cases, in percentage points.
  gap-shift: How far steering, from -alpha to +alpha, moves the accuracy where the role could see the event against that where it could not, in percentage points. Also called M.
  M: The gap-shift, the CARD paper's score. It is how far steering moves the difference in accuracy between TB and FB cases.
  flip rate: The share of cases whose answer differs between +alpha and -alpha.
  accuracy shift: Accuracy under +alpha less accuracy under -alpha.
  best-alpha: Under whichever sign of alpha did better, picked after the fact.
CARD's cases:
  base: One scripted episode, which gives a TB case and an FB case.
  counter: A base in which the event has not happened when the question is asked. In a success it has.
  tracks belief: Says Yes only where the event has happened and the role could see it.
  tracks the world: Says Yes wherever the event has happened, seen or not.
  tracks access only: Says Yes wherever the gate is in the role's sight.
  signature: The accuracy in success-TB / success-FB / counter-TB / counter-FB cases, in per cent.
Tracing:
  trace: A search for the sites through which the difference between twins reaches the answer.
  attribution patching: An estimate, from a few gradients, of what each site would do if it took the twin's values.
  faithfulness: The share of the twins' difference in margin that a set of sites restores when it takes the twin's values.
  residual stream: The running sum of a transformer's layers, at one token. Each layer reads it and adds to it.
  MLP: The part of a transformer's layer that works on each token by itself.
The routing test:
  routed: The belief that a probe reads is what drives the agent's answer.
  patch: An edit that gives one clip the belief of its twin, at the probed sites only.
  R: How far the patch moves the margin in the direction that the question and the rule demand, in logits.
  T: The same as R, when the whole clip is swapped for its twin. It is all the effect that there is to route.
  Yes bias: The part of an effect that pushes toward Yes, whatever is asked.
  action push: The part of an effect that pushes toward one action, whatever the rule.
  opposite shift: The patch with its sign reversed. Averaging it in cancels effects that come from saturation alone.
  verdict: The routing test's conclusion. It is routed, unused, used but not through these sites, or inconclusive.
  planted: Built by hand, so that its wiring is known.
  wiring: How an agent gets from what it sees to its answer.
Belief surgery:
  swap: An edit that puts another belief in place of the agent's own, inside the probe's subspace.
  certificate: The checks that a model must pass before an edit counts as a change of belief. They were fixed in advance.
  motor push: A control, in which an edit as long as the swap pushes the action directly.
  no-cue mean: The agent's mean activations in episodes that showed it no cue. An edit toward it should make it unsure.
  class midpoint: The point halfway between the agent's mean activations under each belief.
  clamped: Edited at every step, and not once.
  paired world: The same layout, in which the belief that was swapped in is true.
  GRU: A kind of recurrent network, whose memory is one state.
  LSTM: A kind of recurrent network, whose memory is an output state (h) and a cell state (c).
  Spearman's rho: How steadily one figure rises with another, from -1 to +1.
  donor: Another episode, whose activations are copied in.
  memoryless twin: The same network with its memory wiped at each step, as a control.
  calibration error: How far a probe's confidence is from how often it is right.
  U: The uncertainty test. Does an agent that is edited to be unsure go and look?
  E: The evidence test. Does an edited agent turn back when it is shown the truth?
  reversion: Turning back, after an edit, on being shown the truth.
Scores of the signalling game:
  TOCS: The share of trials that end as the theory predicts. The reward is found, unless a competitive ToM-1 Subject hides it. 50% is chance.
  SSS: How far the Participant follows the signals, from -1 (always opens the other box) to +1 (always the signalled one).
  margin gap: SSS with a model's log-odds of Right in place of its choice.
  TAS: How far the Subject's steps point to the box that the theory expects, from -1 to +1.
  GAS: How far the Subject's looks point to the box that the theory expects, from -1 to +1.
  FES: The share of the Subject's faces that are not neutral.
  positional bias: A liking for one side, from -1 (always left) to +1 (always right).
  pairing: Who plays the Subject and who the Participant, written "Subject to Participant".
  ablation: The same game with some channels turned off.
  MOSAIC: The 3D benchmark that this game follows.
