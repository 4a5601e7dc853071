"""Decides how `advise` spends its time, judges each change, and makes a plan of the best ones.

A candidate is a possible change to the user's config. A race measures candidates in turns with the
set-up that they would change, which is its baseline. A contender is a candidate in a race, with its
figures, and a winner is a contender that proved better. The steps of the plan are the changes that
the user is advised to make, in order.
"""
