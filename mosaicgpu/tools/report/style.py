"""The page's style. Every rule is nested in the report's own class, so that none reaches a notebook around it."""

PAGE_STYLE = "html { color-scheme: light dark; background: light-dark(#fff, #14171c); } body { margin: 0; }"

STYLE = """
.mg-report {
  --paper: light-dark(#fff, #14171c); --panel: light-dark(#f5f6f8, #1c2027); --rule: light-dark(#dfe3e8, #2e343e);
  --ink: light-dark(#1b2028, #dde2ea); --dim: light-dark(#5d6775, #939dab); --link: light-dark(#0b5cc4, #7db4ff);
  --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace;
  color-scheme: light dark; container-type: inline-size; box-sizing: border-box; width: 100%; max-width: 1700px;
  margin: 0 auto; padding: 20px clamp(10px, 2vw, 24px) 40px; background: var(--paper); color: var(--ink);
  font: 13px/1.5 system-ui, sans-serif; text-align: left; overflow-wrap: anywhere;

  & * { box-sizing: border-box; }
  & code { font: 12px/1.6 var(--mono); color: inherit; background: none; padding: 0; }
  & a { color: var(--link); text-decoration: none; &:hover { text-decoration: underline; } }
  & header { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 14px; }
  & h1 { font: 600 22px/1.4 var(--mono); margin: 0; color: inherit; }
  & h2 { font-size: 14px; font-weight: 600; margin: 26px 0 8px; color: inherit; }
  & h2 span { font: 13px system-ui, sans-serif; margin-left: 10px; }
  & .mg-path { font: 600 12px/1.6 var(--mono); }
  & .mg-dim { color: var(--dim); }
  & .mg-plain { --tone: var(--dim); --tint: light-dark(#e9ecf0, #2a303a); }
  & .mg-notable { --tone: light-dark(#855600, #f0bd5a); --tint: light-dark(#fdf0cf, #3a3018);
    --mark: #e3a52c; }
  & .mg-costly, & .mg-alert { --tone: light-dark(#b3202c, #ff9a9a); --tint: light-dark(#fde3e3, #452226);
    --mark: #e5484d; }

  & .mg-figures {
    display: flex; flex-wrap: wrap; gap: 8px; margin: 12px 0 8px;
    & > div { flex: 1 1 auto; min-width: 104px; display: grid; align-content: start; padding: 8px 12px;
      border-radius: 6px; background: var(--tint, var(--panel)); }
    & b { font-size: 18px; font-weight: 600; color: var(--tone, inherit); }
    & span { font-size: 12px; }
  }
  & .mg-roles { display: flex; flex-wrap: wrap; gap: 8px;
    & > div { flex: 1 1 auto; padding: 6px 12px; border-radius: 6px; background: var(--panel); }
    & code { font-weight: 600; margin-right: 4px; } }
  & .mg-alert { margin: 8px 0; padding: 8px 12px; border-left: 3px solid var(--mark); background: var(--tint); }
  & .mg-flag { padding: 1px 7px; border-radius: 9px; font-size: 11.5px; font-weight: 600; white-space: nowrap;
    color: var(--tone); background: var(--tint); }

  & .mg-ranking, & .mg-spans {
    display: grid; gap: 0 16px;
    & > * { grid-column: 1 / -1; margin: 0; }
    & > div { display: grid; grid-template-columns: subgrid; align-items: baseline; padding: 3px 0;
      border-bottom: 1px solid var(--rule); }
  }
  & .mg-ranking { grid-template-columns: fit-content(30%) 90px 1fr; }
  & .mg-meter { height: 8px; border-radius: 2px; background: var(--panel);
    & i { display: block; height: 100%; min-width: 2px; border-radius: 2px; background: var(--mark); } }

  & .mg-buffer { --fill: light-dark(#a9cdf7, #2c5a90); }
  & .mg-ring { --fill: light-dark(#a3dfc6, #20664f); }
  & .mg-union, & .mg-member { --fill: light-dark(#d3c0f5, #5a4391); }
  & .mg-barrier { --fill: light-dark(#ee8fbd, #b8508a); }
  & .mg-compiler { --fill: light-dark(#f7cd8c, #85591b); }
  & .mg-padding { --fill: light-dark(#b9c0c9, #56606d); }
  & .mg-free { --fill: var(--panel); }
  & .mg-bar {
    display: flex; gap: 2px; height: 36px; margin-bottom: 8px;
    & > div { flex-basis: 0; min-width: 3px; container-type: inline-size; border-radius: 3px; overflow: hidden;
      background: linear-gradient(to left, var(--paper) 1px, transparent 1px) 0 / calc((100% + 1px) / var(--items))
        var(--fill); }
    & span { display: block; padding: 0 6px; font: 12px/36px var(--mono); white-space: nowrap; overflow: hidden;
      text-overflow: ellipsis; @container (width < 44px) { display: none; } }
  }
  & .mg-spans { grid-template-columns: fit-content(35%) max-content max-content fit-content(50%) 1fr; }
  & .mg-count { text-align: right; font-variant-numeric: tabular-nums; }
  & .mg-swatch { display: inline-block; width: 10px; height: 10px; margin-right: 7px; border-radius: 2px;
    background: var(--fill); outline: 1px solid var(--rule); &.mg-member { margin-left: 17px; } }

  & .mg-source { border: 1px solid var(--rule); border-radius: 6px; }
  & .mg-columns { display: flex; justify-content: space-between; gap: 12px; padding: 3px 8px; font-size: 11px;
    border-bottom: 1px solid var(--rule); & > :last-child { white-space: nowrap; } }
  & .mg-setting { display: inline-block; }
  & .mg-gap { padding-left: 22px; color: var(--dim); background: var(--panel); }
  & .mg-line {
    display: grid; grid-template-columns: 42px minmax(0, 5fr) minmax(0, 4fr) 52px; align-items: start;
    border-left: 3px solid transparent; scroll-margin: 30vh;
    &.mg-noted { background: var(--panel); padding: 3px 0; box-shadow: 0 -1px var(--rule), 0 1px var(--rule); }
    &.mg-notable, &.mg-costly { border-left-color: var(--mark); }
    &:target { outline: 2px solid var(--link); position: relative; }
  }
  & .mg-line:not(.mg-noted) > .mg-code { grid-column: 2 / -2; }
  & .mg-unread .mg-notes { grid-area: 1 / 2 / auto / -2; }
  & .mg-unread .mg-code { display: none; }
  & .mg-line-number { padding-right: 10px; text-align: right; font: 12px/1.6 var(--mono); color: var(--dim);
    user-select: none; }
  & code.mg-code { white-space: pre-wrap; padding: 0 12px 0 calc(var(--indent) + 4ch);
    text-indent: calc(-4ch - var(--indent)); }
  & .mg-comment { color: var(--dim); }
  & .mg-string { color: light-dark(#15703f, #8fd3a5); }
  & .mg-keyword { color: light-dark(#7a35c1, #c9a4ff); }
  & .mg-number { color: light-dark(#0a6488, #7fcfee); }
  & .mg-subject code { padding: 0 4px; border-radius: 3px; background: light-dark(#e1ebf8, #25334a); }
  & .mg-note + .mg-note { margin-top: 4px; }
  & .mg-details { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 14px; padding-left: 14px;
    font-size: 12px; color: var(--dim); & > code { color: var(--ink); } }
  & .mg-ptx {
    grid-area: 1 / -2; position: relative; font: 11px/19px var(--mono); color: var(--dim);
    & summary { display: block; padding-right: 8px; text-align: right; cursor: pointer; }
    & summary:hover, &[open] summary { color: var(--link); }
    & > div { position: absolute; z-index: 1; top: 0; right: 100%; width: max-content; max-width: 75cqw;
      padding: 6px 10px 6px 0; white-space: pre-wrap; color: var(--ink); background: var(--paper);
      border: 1px solid var(--rule); border-radius: 6px; box-shadow: 0 4px 14px #0003; }
  }

  @container (width < 900px) {
    & .mg-line { grid-template-columns: 36px minmax(0, 1fr) 44px; }
    & .mg-notes { grid-area: 2 / 2 / auto / -1; padding: 0 6px 0 16px; }
  }
  @container (width < 600px) {
    & .mg-ranking { grid-template-columns: 1fr 90px; & > div > :last-child { grid-column: 1 / -1; } }
    & .mg-spans { grid-template-columns: 1fr max-content max-content;
      & > div > :nth-child(4) { grid-column: 1 / -1; padding-left: 17px; color: var(--dim); }
      & > div > :nth-child(5), & > div:first-child > :nth-child(4) { display: none; } }
    & code.mg-code { padding-right: 0; font-size: 11px; }
  }
}
"""
