"""The column indices of the tables that the power flow kernels use. All values are in per unit.

A flag is 0.0 or 1.0. A plant is a node with at least one unit.
"""

# Workspace.buses. An outage inherits the first BUS_INPUT_COUNT columns from the base case.
VM, V_REAL, V_IMAG = 0, 1, 2
G_DIAGONAL, B_DIAGONAL = 3, 4
ACTIVE = 5  # Flag: the bus is energized and represents its node.
BALANCING = 6  # Flag: the angle is fixed, and the P equation determines the distributed slack.
FREE_ANGLE, FREE_VM = 7, 8  # Flags: the variable is unknown.
P_UNITS, Q_UNITS = 9, 10  # The scheduled output of the units.
VM_STEP = 11  # The relative change that moves a PV bus to its set-point.
BUS_INPUT_COUNT = 12
I_REAL, I_IMAG = 12, 13  # The current into the network.
P_RESIDUAL, Q_RESIDUAL = 14, 15  # The power into the network minus the scheduled injection.
BORDER_ANGLE, BORDER_VM = 16, 17  # The derivatives of P at the island's balancing bus.
BUS_COLUMN_COUNT = 18

# Workspace.plants. An outage inherits AT_LIMIT and RELEASE_COUNT.
AT_LIMIT = 0  # -1 at the lower reactive limit, 1 at the upper one, otherwise 0.
CONTROLLER_COUNT, SLACK_COUNT, EXEMPT_COUNT = 1, 2, 3  # Running units with each flag.
PLANT_Q_MIN, PLANT_Q_MAX = 4, 5  # Sums over the voltage-controlling units.
Q_FIXED, Q_CONTROL = 6, 7  # The scheduled output of the other units, and of those units.
GAIN = 8  # Of remote regulation. 0 if the plant holds its own bus.
RELEASE_COUNT = 9  # Returns from a limit to voltage control.
SLACK_WEIGHT, RESPONSE_WEIGHT = 10, 11  # Now, and when `Workspace.response` was computed.
Q_BASE_SUM, Q_WEIGHT_SUM, Q_EXCESS = 12, 13, 14  # For the allocation to units.
PLANT_COLUMN_COUNT = 15

# Workspace.units. An outage inherits the first column.
ON, P_OUTPUT, Q_OUTPUT = 0, 1, 2
PARTICIPATION = 3  # The derivative of the output by the island's slack.
Q_WEIGHT = 4
UNIT_COLUMN_COUNT = 5

# Workspace.branches.
CLOSED, P_FROM, LOADING = 0, 1, 2  # CLOSED is 0 only for the branches of an outage.
BRANCH_COLUMN_COUNT = 3

# Workspace.islands.
SLACK = 0  # The total output of the units in excess of their set-points.
OVERFLOW = 1  # The part of SLACK that exceeds all margins, injected at the balancing bus.
SATURATED = 2  # Flag: no unit has margin left.
SLACK_STEP, SLACK_GAIN = 3, 4
CONVERGED = 5  # Flag, in the first row only: the result for the whole grid.
ISLAND_COLUMN_COUNT = 6

# Model.bus_data.
ERROR_SCALE = 0  # Below 1 where rounding errors exceed the tolerance.
VM_SET = 1  # Valid at regulated buses.
BUS_DATA_COUNT = 2

# Model.unit_data. The downward margin and weight follow the upward ones.
P_SET, Q_SET, Q_MIN, Q_MAX = 0, 1, 2, 3
UP_MARGIN, DOWN_MARGIN, UP_WEIGHT, DOWN_WEIGHT = 4, 5, 6, 7
CONTROLS_VOLTAGE = 8
IS_SLACK = 9  # Flag: the unit fixes its angle and supplies the mismatch of its bus.
IS_EXEMPT = 10  # Flag: its reactive limits are not enforced.
IS_CASE_REFERENCE, IS_ANGLE_UNIT = 11, 12
TAKES_OVERFLOW = 13
UNIT_DATA_COUNT = 14

# Model.branch_data. The loading is the larger of the two ends' weighted currents or powers.
FROM_WEIGHT, TO_WEIGHT, BY_CURRENT = 0, 1, 2
