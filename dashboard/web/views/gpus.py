from django.http import HttpRequest

from capacity.wording.headlines import gpu_headline, largest_job
from dashboard.history.moments import Moment
from dashboard.web.views.base import Charts, Context, cluster_page


@cluster_page("gpus", "gpus")
def gpus(request: HttpRequest, moment: Moment) -> Context:
    charts = Charts(request, moment)
    return {
        "headline": gpu_headline(moment.gpus, moment.totals),
        "lede": largest_job(moment.gpus),
        "charts": charts,
        "models": [(row, charts.of_gpus(row)) for row in moment.gpus],
    }
