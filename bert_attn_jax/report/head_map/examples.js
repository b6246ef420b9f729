"use strict";

const CASES_AT_FIRST = 3;
// Words kept on each side of a marked one, in a long passage.
const CONTEXT = 8;

/** What this head answers for each word of the relation. A root has no parent to find. */
function syntaxCases(sentences, statistic, index) {
  return sentences.flatMap((sentence) =>
    sentence.words.flatMap((_, word) => {
      const [parent, relation] = [sentence.heads[word], sentence.relations[word]];
      if (parent < 0 || (statistic.name !== "all" && relation !== statistic.name)) return [];
      const chosen = sentence.predictions[statistic.variant][index][word];
      return [{ passage: sentence, word, role: relation, answers: [parent], chosen }];
    }),
  );
}

function coreferenceCases(windows, statistic, index) {
  return windows.flatMap((passage) =>
    passage.anaphors.flatMap(({ word, type, antecedents }, anaphor) => {
      if (statistic.name !== "all" && type !== statistic.name) return [];
      const chosen = passage.predictions[statistic.variant][index][anaphor];
      return [{ passage, word, role: "mention", answers: antecedents, chosen }];
    }),
  );
}

const isRight = (item) => item.answers.includes(item.chosen);

/** The passage with its marks. They are spelled out above the words, so none rests on colour. */
function markedPassage(item, answerName) {
  const marks = new Map();
  if (isRight(item)) {
    marks.set(item.chosen, ["right", `✓ ${answerName}`]);
  } else {
    marks.set(Math.max(...item.answers), ["missed", answerName]);
    if (item.chosen >= 0) marks.set(item.chosen, ["wrong", "✗ chosen"]);
  }
  marks.set(item.word, ["asked", item.role]);

  const { words, source, line } = item.passage;
  const isNear = (place) => [...marks.keys()].some((mark) => Math.abs(mark - place) <= CONTEXT);
  const isShown = (place) => words.length <= 3 * CONTEXT || isNear(place);
  const nodes = words.flatMap((word, place) => {
    if (!isShown(place)) return place === 0 || isShown(place - 1) ? ["… "] : [];
    if (!marks.has(place)) return [`${word} `];
    const [kind, label] = marks.get(place);
    const above = element("small", { dir: "ltr" }, label);
    return [element("span", { class: kind }, above, element("mark", {}, word)), " "];
  });
  return element("li", { dir: "auto", title: `${source}, line ${line}` }, ...nodes);
}

function caseList(kind, title, cases, answerName) {
  const list = element("ul", { tabindex: -1 });
  const more = linkButton("", () => {
    show(2 * list.children.length + CASES_AT_FIRST);
    if (more.hidden) list.focus({ preventScroll: true });
  });

  function show(count) {
    list.replaceChildren(...cases.slice(0, count).map((item) => markedPassage(item, answerName)));
    more.textContent = `Show more (${cases.length - count} left)`;
    more.hidden = cases.length <= count;
  }
  show(CASES_AT_FIRST);
  const empty = cases.length ? null : element("p", { class: "muted" }, "None in these sentences.");
  return element("div", { "data-cases": kind }, element("h4", {}, title), empty, list, more);
}

/** One case from each passage before a second from any, so that a short list has variety. */
function spreadOut(cases) {
  const seen = new Map();
  const turnOf = ({ passage }) => seen.set(passage, (seen.get(passage) ?? 0) + 1).get(passage);
  const turns = cases.map((item) => ({ item, turn: turnOf(item) }));
  return turns.sort((a, b) => a.turn - b.turn).map(({ item }) => item);
}

/** Sentences for what colours the map, or else for the head's best relation. */
function headExamples(data, coloured, index) {
  const canShow = (statistic) =>
    ({ syntax: data.sentences, coreference: data.windows })[statistic.analysis]?.length > 0;
  const found = [coloured, ...relationsByGain(data, index), ...data.statistics].find(canShow);
  if (!found) return [];
  const statistic = directed(data, found, index);
  const isSyntax = statistic.analysis === "syntax";
  const cases = isSyntax
    ? syntaxCases(data.sentences, statistic, index)
    : coreferenceCases(data.windows, statistic, index);
  const right = spreadOut(cases.filter(isRight));
  const wrong = spreadOut(cases.filter((item) => !isRight(item)));
  const answerName = isSyntax ? "parent" : "antecedent";
  const subject = isSyntax ? statistic.label : `coreference, ${statistic.label.toLowerCase()}`;
  const title = `Head ${headName(index, data.heads)} on ${subject}, ${statistic.variantLabel}`;
  const count = cases.length
    ? `Right for ${right.length} of ${cases.length} in the few passages that the report keeps;` +
      ` ${textOf(statistic.values[index], statistic)} in the whole corpus.`
    : "The few passages that the report keeps have no case of this.";
  return [
    element("h3", {}, title),
    element("p", { class: "muted" }, count),
    cases.length > 0 &&
      element(
        "div",
        { class: "cases" },
        caseList("right", "Where it is right", right, answerName),
        caseList("wrong", "Where it is wrong", wrong, answerName),
      ),
  ];
}
